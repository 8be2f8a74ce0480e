# A Fetch task: env=fetch env.id=FetchReach-v4 buffer=her. Needs the fetch extra.
info_metrics:
  is_success: last  # logged as train/is_success and eval/is_success

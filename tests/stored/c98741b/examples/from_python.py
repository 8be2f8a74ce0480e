import rlhydra

run = rlhydra.run(["agent=sac", "env=pendulum", "train.env_steps=2000"])
print(run.path, run.eval_return, run.weights_sha256)

sweep = rlhydra.sweep(["agent=sac,td3", "seed=0,1,2"], "outputs/compare")
frame = rlhydra.load_results(sweep, final=True)
print(frame.groupby(["agent", "env"])["eval/return"].mean())
figure = rlhydra.report(sweep, smoothing=3).figures["paper_figure"]

episodes = rlhydra.evaluate(run, episodes=20)
policy = rlhydra.load_policy(rlhydra.export(run, "deployed", format="onnx"))
policy.reset()  # at the start of each episode
action = policy.act([1.0, 0.0, 0.0])  # one raw observation; and action_mask=... if it comes apart

_target_: foraging.Foraging
label: ${.task}
task: Foraging-8x8-2p-2f-v3

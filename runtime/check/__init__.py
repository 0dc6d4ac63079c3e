"""`onlearn check`: the main job on each device, each part in a process that may crash."""

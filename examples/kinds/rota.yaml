checkpoints:
  usr2: {signal: USR2, interval: 1s, grace: 1s}
execution:
  container: podman run --rm --cgroups=disabled --network=host --env-host -v {cwd}:{cwd} -v {scratch}:{scratch} -w {cwd} {image}

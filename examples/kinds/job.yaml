command: seq 300000 | sort -R | wc -l
memory: 1G
time: 5m

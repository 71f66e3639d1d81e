# A pool of workers that grows while its backlog is long.
#   mkdir todo && touch todo/{1..40} && headrace job submit pool.yaml
version: 2
resources:
  - type: slot
    label: worker
    count: 1
    with: [{type: core, count: 1}]
    elastic: {on-resize: tasks}
tasks:
  - {name: pool, slot: worker, command: [sh, worker.sh], count: {per_slot: 1}}
policies:
  duration: 10m
  actions:
    - {trigger: metric, name: backlog, above: 10, action: "grow:1", target: pool, limit: 3}

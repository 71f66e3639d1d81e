"""The jobs that users submit."""

from headrace.client.jobspec.building import build_template

from simulation.fakes.tasks import program

_FOR_EVER_SECONDS = 1e6
_OUTPUT_LIMITS = [{"output.limit": size} for size in (8, 24, 64)] + [{}] * 9
_RULES = [
    {"target": "t", "for": 0.1, "limit": 3} | rule
    for rule in (
        {"trigger": "time", "value": 0.2, "action": "grow:disk=2"},
        {"trigger": "time", "value": 0.2, "action": "grow:1"},
        {"trigger": "metric", "name": "mean-duration", "value": "0.1s", "action": "grow:1"},
    )
]


def draw_jobs(cluster, earlier):
    """Returns a template, a number of copies and their program. `earlier` are past submits."""
    world, scenario = cluster.world, cluster.scenario
    pick = world.random.choice
    habits = {"failing": pick([0, 0, 0.3]), "lines": pick([0, 1, 3])}
    habits["stubborn"] = world.chance(0.15)
    options = {"retries": pick([None, None, 1, 2])}
    if options["retries"]:
        options["retry_delay"] = pick([None, None, 0.3])
    is_chain = False
    if scenario.stream and (not earlier or world.chance(0.7)):
        copies, seconds = pick([14, 24]), pick([0.002, 0.01, 0.03])
        options["time_limit"] = pick([None, None, 30])
        habits["lines"] = pick([0, 0, 0, 1])
        options |= pick([{}, {}, _gpu(world, scenario), {"nodes": 1}])
        if is_chain := world.chance(0.3):
            habits["chain"], habits["failing"] = True, pick([0, 0, 0.05])
            options = {"time_limit": options["time_limit"], "retries": None}
    else:
        copies, seconds = pick([1, 1, 1, 2, 3]), pick([0.003, 0.05, 0.3, 1.0])
        options |= _size(world, scenario) | _times(world, cluster.head.wall_time)
        options["time_limit"] = pick([None, None, None, 0.4, 30])
        if options["time_limit"] == 0.4 and world.chance(0.5):
            seconds = _FOR_EVER_SECONDS
        elif options.get("on_resize"):
            seconds = pick([0.3, 1.5])
        if scenario.suspends and world.chance(0.4):
            options["on_preempt"] = "suspend"
        options |= _alternatives(world, options, habits)
        options |= _memory(world, options, habits)
        options |= _sizing(world, options, habits)
    if is_chain:
        options["updates"] = f"state{world.random.getrandbits(32)}"
    elif earlier and world.chance(0.4):
        options |= _dependencies(world, earlier, habits)
    elif world.chance(0.3):
        habits["makes"] = options["makes"] = f"result{world.random.getrandbits(32)}"
    if scenario.banks:
        options["bank"] = pick(scenario.banks)
    options |= {"cwd": "/", "rlimits": {}, "options": {"pmi": "off", "torch": "off"}}
    if world.chance(0.1):
        options["options"] |= pick([{"exit-timeout": 0.2}, {"exit-on-error": 1}])
    limit = None if options["time_limit"] == "auto" else options["time_limit"]
    habits |= {"limit": limit, "retries": options["retries"] or 0}
    habits["serial"] = world.random.getrandbits(48)
    options["options"] |= _OUTPUT_LIMITS[habits["serial"] % len(_OUTPUT_LIMITS)]
    return _template(world, options), copies, program("task", seconds, **habits)


def _template(world, options):
    template = build_template(options)
    if options.get("on_resize") and world.chance(0.3):
        rule = world.random.choice(_RULES)
        template["attributes"]["system"]["rules"] = {"tasks": ["t"], "actions": [rule]}
    return template


def _alternatives(world, options, habits):
    if options.get("malleable") or not world.chance(0.2):
        return {}
    pick = world.random.choice
    habits["other_limit"] = 0.8 if options["time_limit"] == 0.4 else pick([0, 20])
    other = pick([{"nodes": 1, "ntasks": 1}, {"shape": "slot/core"}, {"requires": "rank:0"}])
    return {"alternatives": [other | {"time_limit": habits["other_limit"]}]}


def _memory(world, options, habits):
    habits["memory"] = world.random.choice([1, 30]) << 20
    is_plain = not (options.get("shape") or options.get("alternatives"))
    return {"mem": "16M"} if is_plain and world.chance(0.15) else {}


def _sizing(world, options, habits):
    """Most jobs are small, so a large one is given too little once a few have ended."""
    chance, chosen = world.chance, {}
    if options.get("mem") and options["retries"] and chance(0.7):
        chosen["retry_mem"] = 2
    elif chance(0.3):
        chosen["mem"], habits["memory"] = "auto", world.random.choice([30, 200]) << 20
    if options["time_limit"] and options["retries"] and chance(0.5):
        chosen["retry_time"] = 1.5
    elif not options["time_limit"] and chance(0.3):
        chosen["time_limit"] = "auto"
    return chosen


def _gpu(world, scenario):
    sizes = [{"gpus_per_task": 1}, {"gpus_per_task": 0.5}, {"gpu_mem": "3G"}]
    return world.random.choice(sizes) if scenario.gpus else {}


def _size(world, scenario):
    pick, nodes, cores = world.random.choice, scenario.nodes, scenario.cores
    sizes = [{}, {}, {"ntasks": min(3, nodes * cores)}, {"cores_per_task": min(2, cores)}]
    sizes += [{"nodes": min(2, nodes)}, {"nodes": nodes}, _gpu(world, scenario)]
    rule = pick([{}, {"same": "rack"}, {"spread": "rack"}]) if scenario.racks else {}
    if "same" in rule:
        most = max(map(scenario.racks.count, scenario.racks))
        sizes[2:6] = [{"ntasks": most * cores}, {"nodes": most}]
    elif scenario.racks and not rule:
        sizes.insert(0, {"shape": f"rack={len(set(scenario.racks))}/slot/core"})
    if scenario.sites > 1 and world.chance(0.4):
        rule |= {"span": True, "requeue": pick([None, True]), "grace": 0.3}
        sizes[0] = sizes[0] if "same" in rule else {"nodes": nodes + 1}
    if not (scenario.elastic and world.chance(0.7)):
        return pick(sizes) | rule
    elastic = {"on_resize": pick(["tasks", "notify", "restart"]), "grace": pick([0.3, 1.0])} | rule
    if world.chance(0.5):
        return pick(sizes[:-1]) | elastic
    elastic |= pick([{}, {"weight": 3}, {"reclaimable_after": 0.5}]) | {"malleable": True}
    return pick([{"ntasks": "1-5"}, {"nodes": "1-3"}, {"ntasks": "1-8:2:*"}]) | elastic


def _times(world, now):
    if not world.chance(0.2):
        return {}
    pick, soon = world.random.choice, now + world.span(0.2, 2)
    preemptible = {"preemptible_after": 0.1, "requeue": world.chance(0.7), "grace": 0.3}
    return pick([preemptible, preemptible, {"begin_time": soon}, {"kill_at": soon}])


def _dependencies(world, earlier, habits):
    """Notes in `habits` what the judge can hold the jobs to."""
    pick = world.random.choice
    submit = pick(earlier[-4:])
    if "makes" in submit.habits:
        habits["after"] = ["afterok", submit.ids]
        return {"needs": submit.habits["makes"]}
    if world.chance(0.5):
        scheme, job = pick(["afterok", "afterany", "afternotok", "afterstart"]), pick(submit.ids)
        ids = [other for other in submit.ids if other <= job]
        habits["after"] = [scheme, ids]
        return {"dependencies": f"{scheme}:{','.join(map(str, ids))}"}
    if world.chance(0.25):
        event, scheme = pick([("start", "afterstart"), ("clean", "afterany")])
        habits["after"] = [scheme, [job := pick(submit.ids)]]
        return {"dependencies": f"event:{job}?name={event}"}
    if world.chance(0.25):
        return {"dependencies": "message:go", "dag": pick([None, "dag"])}
    symbol = pick(["a", "b"])
    uses = [{"makes": symbol}, {"updates": symbol}, {"needs": symbol}]
    uses += [{"needs": f"{symbol}?when=any"}, {"needs": f"{symbol}?match=any"}]
    return pick(uses) | {"dag": pick([None, "dag"])}

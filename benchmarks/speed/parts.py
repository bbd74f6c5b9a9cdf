"""What each of the other parts of the benchmark measures, and its tables."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import shell
import timing
from bench import SPEEDS, Bench, figure, print_table, speeds
from contenders import CONTENDERS
from recordings import LAYOUTS, Case, Plan, clip_plan
from rounds import Timing

from vcnac.layouts import STEREO, layout_named

CPU_CLIP_SECONDS, GPU_CLIP_SECONDS = (0.25, 1.25), (2, 8)
MOST_PEER_CLIPS = 20
SHORTEST_SECONDS = 0.2


def api(bench: Bench) -> None:
    cases = [Case(layout, seconds) for seconds in (1, bench.scaled(60)) for layout in LAYOUTS]
    _whole_clips(bench, bench.codecs, cases)


def clips(bench: Bench) -> None:
    shortest, longest = CPU_CLIP_SECONDS if bench.on_cpu else GPU_CLIP_SECONDS
    plan = clip_plan(bench.scaled(1000), shortest, longest)
    plans = {name: _affordable(bench, name, plan) for name in ("vcnac", *bench.codecs)}
    runs = {
        name: partial(bench.measure, name, timing.short_clips, name, bench.device, its)
        for name, its in plans.items()
    }
    results = bench.medians(
        {"joined": partial(bench.measure, "joined", timing.joined_clips, bench.device, plan), **runs}
    )
    titles = {name: CONTENDERS[name].title for name in plans} | {
        "joined": "VCNAC, joined into one clip a layout"
    }
    rows = []
    for name, title in titles.items():
        count, ratio = len(plans.get(name, plan)), figure(results["vcnac"].speed / results[name].speed)
        timed_on = "all" if count == len(plan) else f"the first {count}"
        rows.append([title, timed_on, speeds(results[name]), ratio, bench.memory(name)])
    print_table(
        f"{len(plan)} clips of {shortest:g} to {longest:g} s, in mixed layouts. {SPEEDS}",
        ["Codec", "Clips timed", "Speed", "VCNAC's speed over this", bench.memory_heading],
        rows,
    )


def stream(bench: Bench) -> None:
    cases = [*((rate, {}) for rate in (48_000, 44_100, 16_000, 8_000)), (48_000, {"gather": 1})]
    measure = partial(bench.measure, "vcnac")
    measure(timing.use_one_core)
    runs = (partial(measure, timing.stream, bench.device, *case, bench.scaled(6)) for case in cases)
    rows = []
    for (rate, options), result in zip(cases, bench.medians(dict(enumerate(runs))).values(), strict=True):
        delay = measure(timing.stream_delay, bench.device, rate, options)
        rows.append([str(rate), str(options.get("gather", "default")), speeds(result), f"{delay:.0f}"])
    print_table(
        f"A stereo stream, fed 40 ms at a time, on one core. {SPEEDS}",
        ["Sample rate", "`gather`", "Speed", "Delay, ms"],
        rows,
    )


def features(bench: Bench) -> None:
    def runs(seconds: float) -> dict[str, Callable[[], Timing]]:
        stereo, measure = Case(STEREO, seconds), partial(bench.measure, "vcnac")
        coded = partial(measure, timing.with_options, bench.device)
        return {
            "Stereo at 7.85 kbit/s": partial(coded, stereo, {}),
            "At 24 kbit/s": partial(coded, stereo, {"bitrate": 24}),
            "At 96 kbit/s": partial(coded, stereo, {"bitrate": 96}),
            "At a variable rate": partial(coded, stereo, {"vbr": True}),
            "As a padded batch of 5 clips": partial(measure, timing.padded_batch, bench.device, stereo, 5),
            "7.1.4": partial(coded, Case(layout_named("7.1.4"), seconds), {}),
        }

    columns = {f"{seconds} s": bench.medians(runs(seconds)) for seconds in (1, bench.scaled(30))}
    rows: dict[str, list[str]] = {}
    for results in columns.values():
        plain = next(iter(results.values()))
        for name, result in results.items():
            rows.setdefault(name, [name]).append(figure(result.total / plain.total))
    print_table(
        "Encoding plus decoding through the API, as a multiple of the first row's time.",
        ["Audio", *columns],
        list(rows.values()),
    )


def effort(bench: Bench) -> None:
    measure, seconds = partial(bench.measure, "vcnac"), bench.scaled(16)
    scores = {value: measure(timing.effort_score, bench.device, value, seconds) for value in (1, 2, 4, 16)}
    run = partial(measure, timing.with_options, bench.device, Case(STEREO, seconds))
    results = bench.medians({value: partial(run, {"effort": value}) for value in scores})
    print_table(
        f"{seconds} s of stereo. {SPEEDS}",
        ["`--effort`", "Speed", "SI-SDR, dB"],
        [[str(value), speeds(results[value]), f"{score:.2f}"] for value, score in scores.items()],
    )


def commands(bench: Bench) -> None:
    source = shell.write_wav(bench.folder / "short.wav", STEREO, 5)
    coded, decoded, long = (bench.folder / name for name in ("short.vcn", "decoded.wav", "long.vcn"))
    shell.coding("encode", source, coded, bench.device)
    shell.write_repeated(coded, long, 3660)
    runs = {
        "`vcnac --help`": partial(shell.cost_of, *shell.VCNAC, "--help"),
        "`vcnac info`": partial(shell.cost_of, *shell.VCNAC, "info", coded),
        "`import torch` alone": partial(shell.cost_of, sys.executable, "-c", "import torch"),
        "`vcnac encode`, 5 s of stereo": partial(shell.coding, "encode", source, coded, bench.device),
        "`vcnac decode`, 5 s of stereo": partial(shell.coding, "decode", coded, decoded, bench.device),
    }
    for excerpt in ("--start 10 --duration 10", "--start 3600 --duration 10"):
        runs[f"`vcnac decode {excerpt}`"] = partial(
            shell.coding, "decode", long, decoded, bench.device, *excerpt.split()
        )
    rounds = [{name: run().seconds for name, run in runs.items()} for _ in range(bench.scaled(3))]
    print_table(
        "From a cold start.",
        ["Command", "Seconds"],
        [[name, f"{statistics.median(each[name] for each in rounds):.2f}"] for name in runs],
    )

    plan = clip_plan(bench.scaled(200), *CPU_CLIP_SECONDS)
    folder = shell.write_folder(bench.folder / "clips", plan)
    result = shell.round_trip(folder, sum(seconds for _, seconds in plan), bench.device)
    _files(bench, [bench.scaled(60)], [_command_row("VCNAC", f"a folder of {len(plan)} clips", result)])


def store(bench: Bench) -> None:
    plan, stored = clip_plan(bench.scaled(20), 2, 8), bench.scaled(10_000)  # Too many for the store's cache.
    milliseconds = bench.measure("vcnac", timing.random_access, bench.device, plan, stored, bench.scaled(500))
    print(f"\nA `TokenStore` of {stored:,} clips gives a random one in {milliseconds:.2f} ms.", flush=True)


def hour(bench: Bench) -> None:
    _files(bench, [bench.scaled(300), bench.scaled(3600)], [])
    fast_enough = [name for name in bench.codecs if name in ("vcnac", "opus")]
    _whole_clips(bench, fast_enough, [Case(layout, bench.scaled(3600)) for layout in LAYOUTS])


def _limit(bench: Bench, name: str) -> float:
    return bench.scale * (CONTENDERS[name].cpu_limit if bench.on_cpu else CONTENDERS[name].gpu_limit)


def _affordable(bench: Bench, name: str, plan: Plan) -> Plan:
    if (limit := _limit(bench, name)) == float("inf"):
        return plan
    costs = accumulate(seconds * CONTENDERS[name].passes(layout.channels) for layout, seconds in plan)
    return plan[: min(MOST_PEER_CLIPS, max(2, sum(cost <= limit for cost in costs)))]


def _whole_clips(bench: Bench, codecs: list[str], cases: list[Case]) -> None:
    cells, ratios = ({name: list[str]() for name in codecs} for _ in range(2))
    for case in cases:
        runs = {}
        for name in codecs:
            allowed = max(
                SHORTEST_SECONDS, _limit(bench, name) / CONTENDERS[name].passes(case.layout.channels)
            )
            runs[name] = bench.clip_run(name, replace(case, seconds=min(case.seconds, allowed)))
        results = bench.medians(runs)
        for name, result in results.items():
            cells[name].append(
                speeds(result) + f", timed on {result.audio:.3g} s" * (result.audio < case.seconds)
            )
            ratios[name].append(figure(results[codecs[0]].speed / result.speed))
    heads = ["Codec", *map(str, cases)]
    rows = [[CONTENDERS[name].title, *cells[name], bench.memory(name)] for name in codecs]
    print_table(f"One clip through the API. {SPEEDS}", [*heads, bench.memory_heading], rows)
    if rows := [[CONTENDERS[name].title, *ratios[name]] for name in codecs[1:]]:
        print_table(f"{CONTENDERS[codecs[0]].title}'s speed over each other's.", heads, rows)


def _files(bench: Bench, lengths: list[int], more_rows: list[list[str]]) -> None:
    rows = []
    for case in (Case(layout, seconds) for layout in LAYOUTS for seconds in lengths):
        path = shell.write_wav(bench.folder / "file.wav", case.layout, case.seconds)
        runs = {"VCNAC": partial(shell.round_trip, path, case.seconds, bench.device)}
        if "opus" in bench.codecs and shell.HAS_OPUS_TOOLS:
            runs["opus-tools"] = partial(shell.opus_round_trip, path, case.seconds)
        rows += [_command_row(codec, str(case), result) for codec, result in bench.medians(runs).items()]
    print_table(
        f"Files through the commands, start-up included. {SPEEDS}",
        ["Codec", "Input", "Speed", "Cores busy", "Peak MiB (encoding, decoding)"],
        [*rows, *more_rows],
    )


def _command_row(codec: str, name: str, result: shell.RoundTrip) -> list[str]:
    cores = ", ".join(f"{cost.cores:.1f}" for cost in result.costs)
    return [codec, name, speeds(result), cores, ", ".join(f"{cost.mebibytes:.0f}" for cost in result.costs)]

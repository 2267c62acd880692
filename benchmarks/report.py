"""Draw docs/performance.svg and fill the tables of the manual from docs/benchmarks.json."""

import json
import re
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).parent.parent
RESULTS = json.loads((ROOT / "docs" / "benchmarks.json").read_text())
HEADLINED = "calls", "layers", "resnet", "attention"
HEADLINES = {
    "Host time of `conv(x, w)`, from PyCUDA's pool": "`conv(x, w)`, on PyCUDA",
    "The same on PyTorch's tensors": "`conv(x, w)`, on PyTorch",
    "Host time of `conv(x, w, out=y)`, on PyCUDA": "`conv(x, w, out=y)`, on PyCUDA",
    "Host time of fused bias and ReLU, from PyCUDA's pool": "Fused bias and ReLU, on PyCUDA",
    "Convolution, ResNet-50's layers": "Convolution",
    "Convolution + bias + ReLU, ResNet-50's layers": "Convolution + bias + ReLU",
    "ResNet-50, batch 1": "ResNet-50, batch 1, against compiled",
    "ResNet-50, batch 32": "ResNet-50, batch 32, against compiled",
    "Attention, causal, forward": "Attention, causal, forward",
}
LIBRARIES = {"PyCUDA": "pycuda", "CuPy": "cupy", "PyTorch": "torch"}
MODELS = {"resnet50": "ResNet-50", "unet": "U-Net", "vit": "ViT-B/16"}
TRAINERS = {
    "cudnn_ffi": "ours",
    "cudnn_ffi_tuned": "ours tuned",
    "pytorch_cuda_graph": "PyTorch in a CUDA graph",
    "pytorch_compile": "PyTorch compiled",
}
PASSES = "forward", "backward"
TYPES = {"float32": "float32_nchw_us", "float16": "float16_nhwc_us"}
ROADS = "cudnn_ffi", "as_7.6.5"
NEAR = 1.15  # of PyTorch's time, the aim for a layer that is bound by memory


def versus(label, times, ours="cudnn_ffi", theirs="pytorch"):
    return label, times[ours], times[theirs]


def host():
    calls, attention = RESULTS["calls"]["host_us"], RESULTS["attention"]["host_us"]
    yield versus("Bound call, against bare `cudnnBackendExecute`", calls, "bound", "bare")
    yield versus("Bound call", calls, "bound")
    for label, ours, theirs in [
        ("`conv(x, w, out=y)`", "out", "pytorch"),
        ("`conv(x, w)`", "fresh", "pytorch"),
        ("Fused bias and ReLU with `out=`", "fused_out", "pytorch_fused"),
        ("Fused bias and ReLU", "fused_fresh", "pytorch_fused"),
    ]:
        for library in LIBRARIES:
            yield versus(f"{label}, on {library}", calls, f"{LIBRARIES[library]}_{ours}", theirs)
    yield versus("`conv(x, w)`, on PyCUDA with no pool", calls, "fresh_from_the_driver")
    label = "Fused bias and ReLU, on PyCUDA, against separate calls"
    yield versus(label, calls, "pycuda_fused_fresh", "pytorch_separate")
    for label, ours in [
        ("plan on PyCUDA", "plan_on_pycuda"),
        ("plan on PyTorch", "plan"),
        ("bound call", "bound"),
    ]:
        yield versus(f"Attention {label}, against cudnn-frontend", attention, ours, "frontend")


def changes():
    calls = RESULTS["calls"]["host_us"]
    for label, new, same in [
        ("A new `beta` for `add`", "changing_scalar", "constant_scalar"),
        ("An address never seen before for `conv`", "unseen_address", "repeated_address"),
    ]:
        for library, key in LIBRARIES.items():
            a, b = calls[f"{key}_{new}"], calls[f"{key}_{same}"]
            yield f"{label}, on {library}", f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}x"


def layers():
    each = RESULTS["layers"]["layers_us"].values()
    for label, name, theirs in [
        ("Convolution", "conv", "pytorch"),
        ("Convolution + bias + ReLU", "conv_bias_relu", "pytorch"),
        ("Convolution + bias + ReLU, against separate calls", "conv_bias_relu", "separate"),
        ("Data gradient", "backward_data", "pytorch"),
        ("Weight gradient", "backward_weights", "pytorch"),
    ]:
        yield label, *(geometric_mean(t[name][n] for t in each) for n in ("cudnn_ffi", theirs))
    strided = [t["backward_data"] for t in each if "folded" in t["backward_data"]]
    means = (geometric_mean(t[name] for t in strided) for name in ("folded", "cudnn_ffi"))
    yield "Strided data gradient with `fold=True`, against direct", *means
    norm = RESULTS["layers"]["batch_norm_us"]
    yield versus("Batch norm + add + ReLU, tuned, against compiled", norm, theirs="compiled")
    yield versus("Batch norm + add + ReLU, untuned, against compiled", norm, "untuned", "compiled")
    yield versus("Batch norm + add + ReLU, tuned, against separate calls", norm)


def resnet():
    for size in (1, 32):
        times = RESULTS["resnet"][f"batch_{size}_us"]
        for label, name in (
            ("eager", "pytorch_eager"),
            ("a CUDA graph", "pytorch_cuda_graph"),
            ("compiled", "pytorch_compile"),
            ("fusing by hand", "by_hand"),
        ):
            yield versus(f"ResNet-50, batch {size}, against {label}", times, theirs=name)


def models_of(benchmark):
    return ((name, ways) for name, ways in RESULTS[benchmark].items() if name != "machine")


def training():
    for model, ways in models_of("training"):
        for way, figures in ways.items():
            step, first, memory = (figures[key] for key in ("step_us", "first_step_s", "memory_mb"))
            label = f"{MODELS[model]}, {TRAINERS[way]}"
            yield label, f"{step / 1e3:.1f}", f"{first:.1f}", f"{memory:,}"


def drawn_models():
    """Our time, and each other way's as a multiple of it. onnxruntime gets its better layout."""
    ratios = {way: [] for way in ("torch_compile", "onnxruntime", "as_7.6.5")}
    for label, each in RESULTS["timm_models"]["models"].items():
        ours, cells = each["us"]["cudnn_ffi"], []
        for way, found in ratios.items():
            times = [us for name, us in each["us"].items() if name.startswith(way)]
            if times:
                found.append(min(times) / ours)
            cells.append(f"{found[-1]:.2f}x" if times else "fails")
        yield label, f"{ours:,.0f}", *cells
    yield "Geometric mean", "", *(f"{geometric_mean(found):.2f}x" for found in ratios.values())


def onnx_sizes():
    keys = "new_size_s", "cold_first_result_s", "first_result_s", "onnxruntime_first_result_s"
    for model, figures in models_of("onnx_sizes"):
        yield model, *(f"{figures[key]:.2f}" for key in keys)


def sweep():
    for road, figures in RESULTS["sweep"]["roads"].items():
        near = f"{figures['near']} of {figures['count']} ({figures['near'] / figures['count']:.0%})"
        ratios = (f"{figures[key]:.2f}x" for key in ("mean", "worst", "products"))
        yield road.capitalize(), near, *ratios


def products():
    def label(case):
        return case[1:-1].replace("torch.", "")

    results = RESULTS["products"]
    for case, times in results["matmul_us"].items():
        yield versus(f"Product of {label(case)}", times)
    yield versus("The second with a bias", results["linear_us"])
    yield versus("Host time of a small product", results["host_us"])
    for case, passes in results["attention_us"].items():
        for direction, times in passes.items():
            yield versus(f"Attention on {label(case)}, {direction}", times)


def attention():
    def fastest(times):
        return min(value for name, value in times.items() if name.startswith("pytorch"))

    for mask, passes in RESULTS["attention"]["gpu_us"].items():
        for direction, times in passes.items():
            yield f"Attention, {mask}, {direction}", times["cudnn_ffi"], fastest(times)
    times = RESULTS["attention"]["dropout_us"]
    yield "Attention with dropout, both passes", times["cudnn_ffi"], fastest(times)
    yield 'The same with `api="graph"`', times["graph"], fastest(times)


def serving():
    for name, times in RESULTS["serving"]["variants_us"].items():
        yield versus(f"Attention, {name.replace('_', ' ')}", times, theirs="frontend")
    yield versus("FP8 matmul", RESULTS["serving"]["fp8_matmul_us"])


def new_lengths():
    for label, name in ("A prompt", "prompt"), ("A token on a sliced cache", "token"):
        times = RESULTS["serving"]["new_length_us"][name]
        _, ours, theirs = versus(label, times, theirs="pytorch_flash")
        yield label, f"{ours:,.0f}", f"{theirs:,.0f}", str(times["compilations"])


def sequences():
    for title, key in ("LSTM", "lstm_us"), ("CTC", "ctc_us"):
        for case, modes in RESULTS["sequences"][key].items():
            for mode in (mode for mode in modes if mode != "engine"):
                yield versus(f"{title} {case}, {mode.replace('_', ' ')}", modes[mode])


def beside_theirs(times):
    """Our time and its ratio to theirs, on the slower of the two roads."""
    ours = max(times[road] for road in ROADS)
    ratio = f"{ours / times['pytorch']:.2f}"
    return f"{ours:,.0f} ({f'**{ratio}**' if ours > NEAR * times['pytorch'] else ratio})"


def share_of_bandwidth(times):
    return f"{times['pytorch'] / max(times[road] for road in ROADS):.0%}"


def memory_bound(name, passes=PASSES, cell=beside_theirs):
    """A row for each layer, and a column for each type and pass."""
    found = RESULTS["kernels"][name]
    columns = [(dtype, way) for dtype in TYPES for way in passes]
    rows = []
    for layer in dict.fromkeys(label.rpartition(" ")[0] for label in found[TYPES["float32"]]):
        timings = (found[TYPES[dtype]].get(f"{layer} {way}") for dtype, way in columns)
        rows.append((layer, *(cell(times) if times else "" for times in timings)))
    return table(("", *(map(" ".join, columns) if len(passes) > 1 else TYPES)), rows)


def first_calls():
    for name, times in RESULTS["kernels"]["first_call_ms"].items():
        yield name, f"{times['first']:.0f}", f"{times['new_size']:.1f}"


def kernel_host():
    return (versus(*row) for row in RESULTS["kernels"]["host_us"].items())


def starting():
    start, plans = RESULTS["startup"], RESULTS["attention"]["new_process_ms"]
    first = RESULTS["cold_start"]["seconds"]
    return [
        ("`import cudnn_ffi`, after NumPy", start["import_ms"]),
        ("The first `load()`", start["first_load_ms"]),
        ("Importing the operations, when the first is used", start["operations_ms"]),
        ("Process start to the first convolution's result, with PyCUDA", first["cudnn_ffi"] * 1e3),
        ("The same in PyTorch", first["pytorch"] * 1e3),
        ("An attention plan in a new process, compiled", plans["plan_compiled"]),
        ("The same from the disk cache", plans["plan_from_disk"]),
        ("Before either: imports, cuDNN, the context and a handle", plans["start"]),
    ]


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def comparison(rows):
    cells = ((label, f"{a:,.1f}", f"{b:,.1f}", f"{b / a:.2f}x") for label, a, b in rows)
    return table(("", "Ours, µs", "Theirs, µs", "Speed-up"), cells)


def machines(names):
    """A line for each machine and date, with the benchmarks that ran then."""
    line = (
        "{gpu}, {cpu}, CUDA {cuda}, cuDNN {cudnn}, Python {python}, PyTorch {torch}, "
        "PyCUDA {pycuda}; {date}.\n"
    )
    runs = {}
    for name in names:
        runs.setdefault(line.format(**RESULTS[name]["machine"]), []).append(name)
    if len(runs) == 1:
        return next(iter(runs))
    return "".join(f"- {', '.join(group)}: {run}" for run, group in runs.items())


def fill(page, blocks):
    """Replace what is between `<!-- name -->` and `<!-- end -->`."""
    pattern = r"(?s)(<!-- (?!end)(\w+) -->\n).*?(?=<!-- end -->)"
    text = re.sub(
        pattern, lambda found: f"{found[1]}\n{blocks[found[2]]}\n", page.read_text("utf-8")
    )
    page.write_text(text, "utf-8")


def draw(rows, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(9, len(rows) * 0.2 + 0.8), layout="constrained")
    speedups = [theirs / ours for _, ours, theirs in rows]
    colours = ["#2a7f62" if speedup >= 1 else "#c4572e" for speedup in speedups]
    bars = axes.barh(range(len(rows)), [s - 1 for s in speedups], left=1, color=colours)
    axes.bar_label(bars, [f"{speedup:.2f}" for speedup in speedups], padding=3)
    axes.set_yticks(range(len(rows)), [label.replace("`", "") for label, _, _ in rows])
    axes.set(xscale="log", xlim=(min(speedups) / 2, max(speedups) * 2), ylim=(len(rows), -1))
    axes.set_xlabel("Speed-up, over PyTorch unless the row names another")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    compared = host, layers, resnet, attention, serving, sequences, kernel_host, products
    groups = {each.__name__: list(each()) for each in compared}
    rows = {label: times for group in groups.values() for label, *times in group}
    headlines = [(title, *rows[label]) for title, label in HEADLINES.items()]
    blocks = {name: comparison(rows) for name, rows in (groups | {"headlines": headlines}).items()}
    blocks |= {name: memory_bound(name) for name in ("classic", "model_layers", "compiled_norm")}
    blocks["functions"] = memory_bound("functions", ["forward"])
    blocks["beside_a_copy"] = memory_bound("beside_a_copy", ["forward"], share_of_bandwidth)
    blocks["first_calls"] = table(("", "First call, ms", "A new size, ms"), first_calls())
    classic = RESULTS["kernels"]["classic"][TYPES["float16"]]
    groups["classic"] = [versus(*row) for row in classic.items()]
    blocks["changes"] = table(("", "New, µs", "Repeated, µs", "Cost"), changes())
    blocks["new_lengths"] = table(("", "Ours, µs", "Theirs, µs", "Compilations"), new_lengths())
    blocks["training"] = table(("", "Step, ms", "First step, s", "Memory, MB"), training())
    others = "`torch.compile`", "onnxruntime", "Ours as 7.6.5"
    blocks["drawn_models"] = table(("", "Ours, µs", *others), drawn_models())
    firsts = "First result, s", "With a warm cache", "onnxruntime"
    blocks["onnx_sizes"] = table(("", "A new size, s", *firsts), onnx_sizes())
    ratios = "Geometric mean", "Worst", "Products, against PyTorch"
    blocks["sweep"] = table(("", "Within 1.5x", *ratios), sweep())
    blocks["starting"] = table(("", "ms"), ((label, f"{ms:,.0f}") for label, ms in starting()))
    for page, names in (("README.md", HEADLINED), ("docs/performance.md", RESULTS)):
        fill(ROOT / page, blocks | {"machine": machines(names)})
    hosts = [(f"Host: {label}", *times) for label, *times in groups["host"]]
    drawn = ("layers", "resnet", "attention", "classic")
    draw([*hosts, *(row for name in drawn for row in groups[name])], ROOT / "docs/performance.svg")


if __name__ == "__main__":
    main()

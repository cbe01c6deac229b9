"""Small sampling folders, in the layouts that StarPU has had."""

PLATFORM = """<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "simgrid.dtd">
<platform version="4">
 <AS id="AS0" routing="Full">
  <host id="CUDA0"><prop id="model" value="Card"/><prop id="memsize" value="4096"/></host>
  <link id="Host" bandwidth="2500000000.0Bps" latency="0s"/>
  <link id="RAM-CUDA0" bandwidth="1GBps" latency="0s"/>
  <route src="RAM" dst="CUDA0" symmetrical="NO">
   <link_ctn id="RAM-CUDA0"/><link_ctn id="Host"/>
  </route>
 </AS>
</platform>
"""


def history(rows, version=45):
    """Each row is a footprint, a mean in µs and a count."""
    return [
        f"# number of entries\n{len(rows)}",
        "0.0\t0.0\t0.0\t0.0\tnan\tnan\t0\t0\t0",
        "# a\tb\tc\nnan\tnan\tnan",
        *["0"] * (version == 45),
        *(f"{footprint}\t64\t0.0\t{mean}\t0.0\t0.0\t0.0\t{n}" for footprint, mean, n in rows),
    ]


def model(*blocks, version=45):
    """Each block is its devices, as type, id and cores, and the rows of each implementation."""
    lines = [version, len(blocks)]
    for devices, *implementations in blocks:
        lines += [len(devices), *(n for device in devices for n in device), len(implementations)]
        lines += [line for rows in implementations for line in history(rows, version)]
    return "".join(f"{line}\n" for line in lines)


def matrix(size, unit):
    """The figure from node `i` to node `j` is `(10 * i + j) * unit`."""
    rows = [[(10 * i + j) * unit * (i != j) for j in range(size)] for i in range(size)]
    padded = [[*row, "nan"] for row in [*rows, ["nan"] * size]]
    return "# to 0\tto 1\n" + "".join("\t".join(map(str, row)) + "\n" for row in padded)


def files(name="box", *, cpus=4, numa=1, cuda=1, opencl=1, **others):
    counts = {"CPUs": cpus, "NUMA nodes": numa, "CUDA devices": cuda, "OpenCL devices": opencl}
    counts |= {f"{kind} nodes": count for kind, count in others.items()}
    nodes = sum(counts.values()) - cpus
    return {
        f"bus/{name}.config": "".join(f"{n} # Number of {what}\n" for what, n in counts.items()),
        f"bus/{name}.bandwidth": matrix(nodes, 100),
        f"bus/{name}.latency": matrix(nodes, 1),
        f"bus/{name}.platform.v4.xml": PLATFORM,
        f"codelets/45/work.{name}": model(
            ([(1, 0, 1)], [("0000abcd", 10, 20)]), ([(0, 0, 1)], [("0000abcd", 100, 20)])
        ),
    }


def write(folder, contents):
    for name, text in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is not None:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder

import gzip
import hashlib
import io
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import scipy.sparse

import spikegraph as sg
from spikegraph.data import downloads, named

NODES = 2000


def texas():
    """A path 0 -> 1 -> 2, and many nodes apart."""
    files = {
        "out1_node_feature_label.txt": (
            "head\n" + "".join(f"{node}\t1,0\t{node % 2}\n" for node in range(NODES))
        ).encode(),
        "out1_graph_edges.txt": b"head\n0\t1\n1\t2\n",
    }
    np.savez(masks := io.BytesIO(), **{f"{name}_mask": np.ones(NODES, bool) for name in ("train", "val", "test")})
    return files | {f"texas_split_0.6_0.2_{split}.npz": masks.getvalue() for split in range(10)}


def digests_of(files):
    return {
        f"WebKB/texas/raw/{name}": hashlib.sha256(files[name]).hexdigest() for name in files if name.endswith("txt")
    }


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server of our own in place of every publisher's. `cuts` says how many more times a file is sent by half."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            content, server.cuts[name] = server.files.get(name), server.cuts.get(name, 0) - 1
            self.send_response(200 if content else 404)
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if server.cuts[name] >= 0 else content or b"")

    server, published, digests = (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler),
        downloads.addresses,
        digests_of(texas()),
    )
    server.files, server.cuts = texas(), {}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def addresses(*dataset):
        ours = f"http://127.0.0.1:{server.server_port}"
        return {place: f"{ours}/{address.rpartition('/')[2]}" for place, address in published(*dataset).items()}

    monkeypatch.setattr(downloads, "addresses", addresses)
    monkeypatch.setattr(downloads, "digests", lambda: digests)
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    monkeypatch.setenv("SPIKEGRAPH_DATA", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["out1_graph_edges.txt", "texas_split_0.6_0.2_3.npz"])
def test_a_cut_download_is_tried_again_and_never_kept(name, site, tmp_path, cli):
    site.cuts[name] = 4
    cli("train", "texas", "--out", tmp_path / "run").refuses("Could not download", "cut short", "SPIKEGRAPH_DATA")
    assert not list(tmp_path.rglob(name))
    assert sg.load("texas").edge_index.tolist() == [[0, 1], [1, 2]]


def test_a_copy_that_was_cut_earlier_is_replaced_with_what_was_made_of_it(site, tmp_path, monkeypatch):
    with monkeypatch.context() as unchecked:
        cut = site.files | {"out1_graph_edges.txt": b"head\n0\t1\n"}
        unchecked.setattr(site, "files", cut)
        unchecked.setattr(downloads, "digests", lambda: digests_of(cut))
        assert sg.load("texas").num_edges == 1
    assert sg.load("texas").num_edges == 2


def test_a_zipped_set_is_unpacked(site):
    tables = {
        "A": "".join(f"{row}, {row + 1}\n" for row in range(1, 20, 2)),
        "graph_indicator": "".join(f"{1 + row // 2}\n" for row in range(20)),
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, rows in (tables | {"graph_labels": "0\n1\n" * 5, "node_labels": "0\n1\n" * 10}).items():
            archive.writestr(f"Tiny/Tiny_{name}.txt", rows)
    site.files["Tiny.zip"], site.cuts["Tiny.zip"] = packed.getvalue(), 1
    assert [each.num_nodes for each in named.read_set("tu:Tiny")] == [2] * 10


def test_every_published_file_has_a_checksum_and_a_secure_address():
    for name, source in named.PUBLISHED.items():
        for place, address in downloads.addresses(source.folder, source.name or name).items():
            assert address.startswith("https://")
            assert address.endswith((".zip", ".npz")) or f"{source.folder}/{place}" in downloads.digests()


def test_a_directed_dataset_says_so_and_can_be_made_undirected(site):
    assert "texas is directed, and 100% of its nodes hear from no other" in sg.load("texas").notes[0]
    assert sg.load("texas", directed=False).edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    with pytest.raises(sg.InputError, match="no directions"):
        sg.load("digits", directed=True)


def test_two_first_loads_at_once_both_succeed(tmp_path, monkeypatch):
    (raw := tmp_path / "WebKB" / "texas" / "raw").mkdir(parents=True)
    for name, content in texas().items():
        (raw / name).write_bytes(content)
    monkeypatch.setenv("SPIKEGRAPH_DATA", str(tmp_path))
    script = (
        "from spikegraph import load; from spikegraph.data import downloads; "
        f"downloads.digests = lambda: {digests_of(texas())}; "
        "print(flush=True); input(); print(load('texas').num_nodes)"
    )
    loaders = [
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    for loader in loaders:
        loader.stdout.readline()
    for loader in loaders:
        print(file=loader.stdin, flush=True)
    assert [loader.communicate()[0].strip() for loader in loaders] == [str(NODES)] * 2


def test_arxiv_and_reddit_are_read_from_their_published_layouts(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKEGRAPH_DATA", str(tmp_path))
    tables = {"raw/node-feat": "1,2\n3,4\n5,6", "raw/edge": "0,1", "raw/node-label": "0\n1\n1"}
    tables |= {f"split/time/{part}": str(node) for node, part in enumerate(("train", "valid", "test"))}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, rows in tables.items():
            archive.writestr(f"arxiv/{name}.csv.gz", gzip.compress(rows.encode()))
    (tmp_path / "Arxiv").mkdir()
    (tmp_path / "Arxiv" / "arxiv.zip").write_bytes(buffer.getvalue())
    (raw := tmp_path / "Reddit" / "raw").mkdir(parents=True)
    np.savez(raw / "reddit_data.npz", feature=np.arange(1.0, 7).reshape(3, 2), label=[0, 1, 1], node_types=[1, 2, 3])
    scipy.sparse.save_npz(raw / "reddit_graph.npz", scipy.sparse.coo_matrix(([1, 1], ([0, 1], [1, 0])), (3, 3)))
    for data in (sg.load("arxiv"), sg.load("reddit")):
        assert (data.x[2].tolist(), data.edge_index.tolist(), data.val_mask.tolist()) == (
            [5, 6],
            [[0, 1], [1, 0]],
            [False, True, False],
        )


def test_digits_needs_no_download():
    data = named.read("digits")
    assert (data.num_nodes, data.num_features, data.is_undirected()) == (1797, 64, True)

"""Where the named datasets' files are published, and fetching them whole. PyG's own downloads check nothing."""

import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import pooch

TWITCH_LANGUAGES = ("DE", "ENGB", "ES", "FR", "PTBR", "RU")
_GITHUB = "https://raw.githubusercontent.com"
_GEOM_GCN = f"{_GITHUB}/graphdml-uiuc-jlu/geom-gcn"
_SHCHUR = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
_RETRIES, _SECONDS_OF_SILENCE = 2, 30


def _geom_gcn(raw: str, name: str, commit: str = "master") -> dict[str, str]:
    tables = [f"new_data/{name}/out1_{part}.txt" for part in ("node_feature_label", "graph_edges")]
    splits = [f"splits/{name}_split_0.6_0.2_{split}.npz" for split in range(10)]
    return {f"{raw}/{Path(each).name}": f"{_GEOM_GCN}/{commit}/{each}" for each in (*tables, *splits)}


def _twitch() -> Iterator[tuple[str, str]]:
    for language in TWITCH_LANGUAGES:
        for kind, suffix in (("target", "_target.csv"), ("features", ".json"), ("edges", "_edges.csv")):
            name = language + suffix
            yield f"{language}/{name}", f"{_GITHUB}/benedekrozemberczki/MUSAE/master/input/{kind}/{name}"


def addresses(family: str, name: str) -> dict[str, str]:
    """By each one's place in the family's folder, where PyG looks for it. One with no suffix takes a zip's files."""

    def within(raw: str, site: str, *files: str) -> dict[str, str]:
        return {f"{raw}/{file}": f"{site}/{file}" for file in files}

    small, raw = name.lower(), f"{name}/raw"
    planetoid = (f"ind.{small}.{part}" for part in ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index"))
    return {
        "Planetoid": within(raw, "https://github.com/kimiyoung/planetoid/raw/master/data", *planetoid),
        "Amazon": within(raw, _SHCHUR, f"amazon_electronics_{small}.npz"),
        "Coauthor": within(raw, _SHCHUR, f"ms_academic_{small[:3]}.npz"),
        "WebKB": _geom_gcn(raw, name),
        "WikipediaNetwork": _geom_gcn(f"{name}/geom_gcn/raw", name, "f1fc0d14b3b019c562737240d06ec83b07d16a8f"),
        "Actor": _geom_gcn("raw", "film"),
        "HeterophilousGraphDataset": within(
            f"{small}/raw", "https://github.com/yandex-research/heterophilous-graphs/raw/main/data", f"{small}.npz"
        ),
        "CoraFull": within("cora/raw", "https://github.com/abojchevski/graph2gauss/raw/master/data", "cora.npz"),
        "Reddit": {"raw": "https://data.dgl.ai/dataset/reddit.zip"},
        "TUDataset": {raw: f"https://www.chrsmrrs.com/graphkerneldatasets/{name}.zip"},
        "Arxiv": {"arxiv.zip": "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"},
        "twitch": dict(_twitch()),
    }[family]


@cache
def digests() -> dict[str, str]:
    """SHA-256, of every file that is not a zip archive. Those, and so npz files, carry checksums of their own."""
    lines = Path(__file__).with_name("digests.txt").read_text(encoding="utf-8").splitlines()
    return {place: digest for digest, place in map(str.split, lines)}


def _is_whole(path: Path, digest: str | None) -> bool:
    try:
        if digest is not None:
            return bool(pooch.file_hash(path) == digest)
        with ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # it is missing, or zipfile and zlib raise their own kinds
        return False


def _download(address: str, path: Path, digest: str | None) -> None:
    def checked(address: str, draft: str, fetcher: Any) -> None:
        pooch.HTTPDownloader(timeout=_SECONDS_OF_SILENCE)(address, draft, fetcher)
        if not _is_whole(Path(draft), digest):
            raise ValueError(f"what came from {address} is cut short, or is not the published file")  # so it retries

    fetcher = pooch.create(path.parent, "", registry={path.name: None}, retry_if_failed=_RETRIES)
    fetcher.urls = {path.name: address}
    fetcher.fetch(path.name, downloader=checked)


def _flat_contents(path: Path) -> Path:
    (folder := path.with_name("contents")).mkdir()
    with ZipFile(path) as archive:
        for member in (each for each in archive.infolist() if not each.is_dir()):
            with archive.open(member) as packed, (folder / Path(member.filename).name).open("wb") as file:
                shutil.copyfileobj(packed, file)
    return folder


def missing(folder: Path, name: str) -> dict[str, str]:
    """The addresses of what the family's folder lacks, or holds damaged."""

    def is_there(place: str) -> bool:
        if not (path := folder / place).suffix:
            return any(each.suffix in (".txt", ".npz") for each in path.glob("*"))
        return _is_whole(path, digests().get(f"{folder.name}/{place}"))

    return {place: address for place, address in addresses(folder.name, name).items() if not is_there(place)}


def fetch(folder: Path, place: str, address: str) -> None:
    """It takes its place only once it is whole."""
    (path := folder / place).parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as drafts:
        _download(address, draft := Path(drafts, address.rpartition("/")[2]), digests().get(f"{folder.name}/{place}"))
        if path.is_dir():
            shutil.rmtree(path)  # what an interrupted download of PyG's left
        (draft if path.suffix else _flat_contents(draft)).replace(path)

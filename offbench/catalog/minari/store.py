"""Minari's folder of datasets: finding one by id, and downloading it whole or not at all."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path, PurePosixPath

from filelock import FileLock

from offbench.support.errors import OffbenchError, nearest, reading
from offbench.support.files import write_text

DEFAULT_REMOTE = "hf://farama-minari"
_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+", re.ASCII)


def is_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def data_folder(name: str) -> Path:
    return root() / name / "data"


def local_ids(folder: Path | None = None) -> list[str]:
    top, found = folder or root(), []
    for parent, children, _ in os.walk(top, followlinks=True):
        if Path(parent, "data", "metadata.json").is_file():
            found.append(Path(parent).relative_to(top).as_posix())
            children.clear()
        children[:] = [child for child in children if not child.startswith(".")]
    return sorted(found)


def register_namespaces(name: str) -> None:
    """Minari takes a folder for a namespace only if it holds this file."""
    for namespace in PurePosixPath(name).parents[:-1]:
        marker = root() / namespace / "namespace_metadata.json"
        if not marker.exists():
            write_text(marker, "{}")


def download(name: str, force: bool = False) -> Path:
    folder = data_folder(name)
    if folder.is_dir() and not force:
        return folder
    scheme, _, owner = (os.environ.get("MINARI_REMOTE") or DEFAULT_REMOTE).partition("://")
    root().mkdir(parents=True, exist_ok=True)
    # Staged out of sight, because Minari takes any `data` folder for a whole dataset.
    stage = root() / f".{name.replace('/', '.')}"
    with FileLock(f"{stage}.lock"):
        if force or not folder.is_dir():  # another worker may have fetched it meanwhile
            whole = _from_hub(owner, name, stage) if scheme == "hf" else _by_minari(name, stage)
            try:
                with reading(f"the downloaded metadata of {name}", ValueError):
                    json.loads((whole / "metadata.json").read_bytes())
                shutil.rmtree(folder, ignore_errors=True)
                folder.parent.mkdir(parents=True, exist_ok=True)
                whole.replace(folder)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
            register_namespaces(name)
    return folder


def _from_hub(owner: str, name: str, stage: Path) -> Path:
    """The id's first part is a repository on the hub, and the rest is a folder in it."""
    from huggingface_hub import HfApi, hf_hub_url
    from huggingface_hub.hf_api import RepoFile
    from huggingface_hub.utils import build_hf_headers

    from offbench.catalog.download import RemoteFile, fetch, from_any, network

    group, _, inner = name.partition("/")
    repository, prefix = f"{owner}/{group}", PurePosixPath(inner, "data")
    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT"))

    @network()
    def list_files(_: str) -> tuple[str, list[RepoFile]]:
        commit = api.dataset_info(repository, revision="main", timeout=30).sha
        tree = api.list_repo_tree(repository, recursive=True, revision=commit, repo_type="dataset")
        return str(commit), [entry for entry in tree if isinstance(entry, RepoFile)]

    # Briefly, since the id may be a slip, and there may be no network.
    commit, files = from_any(name, [f"{api.endpoint}/datasets/{repository}"], list_files, retries=2)
    wanted = [file for file in files if PurePosixPath(file.path).is_relative_to(prefix)]
    if not wanted:
        suffix = "/data/metadata.json"
        others = [
            f"{group}/{f.path.removesuffix(suffix)}" for f in files if f.path.endswith(suffix)
        ]
        raise OffbenchError(f"{repository} holds no dataset {name}.{nearest(name, others)}")
    for file in wanted:
        path = stage / commit / PurePosixPath(file.path).relative_to(prefix)
        if not path.resolve().is_relative_to(stage.resolve() / commit):
            raise OffbenchError(f"{repository} lists a path outside the dataset: {file.path}.")
        url = hf_hub_url(
            repository, file.path, repo_type="dataset", revision=commit, endpoint=api.endpoint
        )
        if not path.exists():  # or an earlier try has fetched it, from this same commit
            checksum = file.lfs.sha256 if file.lfs else None
            fetch(RemoteFile(url, file.size, checksum, build_hf_headers()), path)
    return stage / commit


def _by_minari(name: str, stage: Path) -> Path:
    from minari.storage.remotes import get_cloud_storage

    try:
        get_cloud_storage().download_dataset(name, stage)
    except Exception as error:  # each remote has its own
        shutil.rmtree(stage, ignore_errors=True)
        remote = os.environ["MINARI_REMOTE"]
        raise OffbenchError(f"Could not download {name} from {remote}: {error}") from error
    return stage / name / "data"

"""Hands the pipeline to the runner that the user chose, and turns its failures into messages."""

import asyncio
import concurrent.futures
import contextlib
import importlib.util
import os
import pathlib
import re
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator

import pert_lib
from pert_lib import files, signals
from pert_lib.data.runners import beam_pipeline
from pert_lib.messages import UserError, log

_LOCAL = "FnApiRunner"
_FEWEST_DASK_PARTITIONS = 24
_DASK_SECONDS = 30
# Beam's local runner fails as soon as it loses one worker, unlike a cluster, so it is retried.
_LOCAL_TRIES = 4


class Runner:
    def __init__(self, arguments: str, folders: Sequence[str]) -> None:
        """Validates the options before any text is read. Workers need access to `folders`."""
        try:
            self._options = PipelineOptions(shlex.split(arguments))
            standard = self._options.view_as(StandardOptions)
            # DirectRunner would download a program, Prism, which ignores the --direct_* options.
            if re.fullmatch("(direct|fnapi)(runner)?", standard.runner or "direct", re.IGNORECASE):
                standard.runner = _LOCAL
            self._name = standard.runner
            if "dataflow" in self._name.lower() and not all(map(files.is_remote, folders)):
                raise ValueError("on Dataflow, the outputs and `work_dir` must be in a bucket.")
            if "dask" in self._name.lower():
                self._prepare_for_dask()
            self._options.get_all_options()  # Beam parses them only when asked.
            runner = beam.runners.create_runner(standard.runner)
            if errors := PipelineOptionsValidator(self._options, runner).validate():
                raise ValueError(" ".join(errors))
        except (ValueError, ImportError, AttributeError, OSError) as error:
            raise UserError(f"`beam_options`: {error}") from None
        except SystemExit:
            raise UserError("`beam_options`: Beam refused them, for the reason above.") from None

    def _prepare_for_dask(self) -> None:
        if not importlib.util.find_spec("distributed"):
            raise ValueError("Dask is missing. In this project's folder: pip install '.[beam]'")
        from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner

        # Beam does not recognise the short name "DaskRunner", so give the full import path.
        self._options.view_as(StandardOptions).runner = f"{DaskRunner.__module__}.DaskRunner"
        dask = self._options.view_as(DaskOptions)
        if not dask.address:  # Dask would start a cluster here, with a dashboard open to all.
            raise ValueError("name Dask's scheduler, as in --dask_client_address=tcp://HOST:8786.")
        log.info("Connecting to Dask's scheduler at %s.", dask.address)
        try:
            threads = _dask_threads(dask.address, dask.timeout or _DASK_SECONDS)
        except OSError as error:
            raise ValueError(
                f"{error}. Check that Dask's scheduler is running, and at that address."
            ) from None
        # Dask's task graph grows faster than the number of partitions, so base that number on the
        # size of the cluster and not on the amount of text.
        if not dask.partition_size:
            dask.npartitions = dask.npartitions or max(2 * threads, _FEWEST_DASK_PARTITIONS)

    @property
    def holds_shards_in_memory(self) -> bool:
        return bool(re.search("spark|dask", self._name, re.IGNORECASE))

    def run(self, plan: beam_pipeline.PipelinePlan, chunks: int) -> None:
        for tries_left in reversed(range(_LOCAL_TRIES if self._name == _LOCAL else 1)):
            try:
                with _importable():
                    beam_pipeline.build(
                        pipeline := beam.Pipeline(options=self._options), plan, chunks
                    )
                    _wait_for(pipeline.run())
                break
            except Exception as error:
                # A worker's exception comes back as the text of its traceback.
                said = f"{type(error).__name__}: {error}".strip()
                if ours := re.findall(r"(?:User|Storage)Error: (.*?)(?: \[while .*)?$", said, re.M):
                    raise UserError(ours[-1]) from None
                if missing := re.search(
                    "No module named '(pert_lib|tokenization|ltp_extension)", said
                ):
                    raise UserError(
                        f"Beam's workers cannot import {missing[1]}. Install it on them, as "
                        "docs/reference/large_corpora.md says."
                    ) from None
                cause = said.splitlines()[-1]
                if not tries_left:
                    raise UserError(f"The job failed on {self._name}: {cause}") from None
                log.warning("Beam failed (%s). Going on from the finished chunks.", cause)
        self.require(plan, "tally")

    def require(self, plan: beam_pipeline.PipelinePlan, result: str) -> None:
        if not files.is_file(files.join(plan.folder, f"{plan.name}.{result}")):
            raise UserError(f"The job on {self._name} ended early. Was it cancelled?")


def _dask_threads(address: str, seconds: int) -> int:
    """Asks Dask's scheduler how many threads its workers have."""
    import distributed

    async def ask() -> int:
        # Dask's own time-out does not cover a scheduler that accepts a connection and stays silent.
        client = distributed.Client(
            address, set_as_default=False, asynchronous=True, timeout=2 * seconds
        )
        try:
            async with asyncio.timeout(seconds):
                await client
                return sum((await client.nthreads()).values())
        except TimeoutError:
            raise OSError(f"No answer from {address} after {seconds} s") from None
        finally:
            await client.close()

    # The caller's thread may have an event loop already, as in a notebook.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


def _wait_for(job: Any) -> None:
    """Waits for the job, and cancels it if the launcher is interrupted or terminated.

    Only the launcher can finish the shards, and a cloud would keep charging for an orphaned job.
    """
    if hasattr(job, "job_id"):
        log.info("The job's id is %s.", job.job_id())
    with (
        signals.handled_by(lambda number: sys.exit(128 + number), signal.SIGTERM),
        contextlib.ExitStack() as stack,
    ):
        if hasattr(job, "client"):  # Only Dask's jobs have a client.
            stack.callback(job.client.close)
        try:
            job.wait_until_finish()
        except (KeyboardInterrupt, SystemExit):
            log.warning("Cancelling the job.")
            with contextlib.suppress(NotImplementedError):
                job.cancel()
            raise


@contextlib.contextmanager
def _importable() -> Iterator[None]:
    """Lets workers that start on this machine find this package, even if it is not installed."""
    before = os.environ.get("PYTHONPATH")
    root = str(pathlib.Path(pert_lib.__file__).parents[1])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [before, root]))
    try:
        yield
    finally:
        del os.environ["PYTHONPATH"]
        if before is not None:
            os.environ["PYTHONPATH"] = before

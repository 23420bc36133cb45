"""Many series from several senders at once, while the node is killed and the archive is away."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import psutil

from tests.service.peers import Archive, NodeProcess, images_held, send, source_images, until


@dataclass
class Outcome:
    results: dict  # by source series: for each distinct result, the images that it refers to
    repeats: int  # objects that the archive was offered again under the same UID
    memory: list  # for each life of the node: (results so far, resident MiB with its children)
    held: int
    rows: int
    exit_code: int
    log: str


def storm(folder, all_series, arguments, *, senders, kills, outage_seconds, quiet_seconds, seed):
    """Senders resume with the first image that was not acknowledged, so whatever the node loses stays lost."""
    queue, archive, stored = SimpleQueue(), Archive(), []
    for images in all_series:
        queue.put(images)

    def sender():
        while True:
            try:
                images = list(queue.get_nowait())
            except Empty:
                return
            while images:
                statuses = send(node.port, images)
                assert not any(statuses), statuses
                stored.extend(statuses)
                if images := images[len(statuses) :]:
                    assert not gave_up
                    time.sleep(0.1)

    def distinct():
        return len({result.SOPInstanceUID for result in archive.objects})

    def note_memory():
        if not memory[-1] or memory[-1][-1][0] < distinct():
            family = [process := psutil.Process(node.process.pid), *process.children(recursive=True)]
            memory[-1].append((distinct(), sum(member.memory_info().rss for member in family) / 2**20))
        return True

    # The first kill falls among the arriving images, and the others among the results.
    generator, total, memory, gave_up = random.Random(seed), len(all_series), [[]], False
    first = generator.uniform(0.2, 0.7) * sum(map(len, all_series))
    *later, outage = sorted(generator.sample(range(1, max(total // 2, kills + 1)), kills))
    node = NodeProcess(folder, "--send", archive.address, "--quiet_seconds", quiet_seconds, *arguments)
    try:
        with node, ThreadPoolExecutor(senders) as pool:
            try:
                sending = [pool.submit(sender) for _ in range(senders)]
                for reached in (lambda: len(stored) >= first, *(lambda n=n: distinct() >= n for n in later)):
                    until(lambda reached=reached: note_memory() and reached(), 600)
                    time.sleep(generator.uniform(0, 0.05))
                    node.kill()
                    node.start()
                    memory.append([])
                until(lambda: note_memory() and distinct() >= outage, 600)
                archive.stop()
                back = time.monotonic() + outage_seconds
                until(lambda: time.monotonic() > back and "out of reach" in node.log.read_text(), 600)
                archive.start()
                until(lambda: note_memory() and distinct() >= total, 900)
                for future in sending:
                    future.result()
                until(lambda: not images_held(node.output) and not any((node.output / ".node/outbox").iterdir()))
                node.process.terminate()
                exit_code = node.process.wait(60)
            finally:
                gave_up = True
    finally:
        archive.stop()
    results = defaultdict(dict)
    for result in archive.objects:
        results[result.ReferencedSeriesSequence[0].SeriesInstanceUID][result.SOPInstanceUID] = source_images(result)
    return Outcome(
        results={uid: list(found.values()) for uid, found in results.items()},
        repeats=len(archive.objects) - distinct(),
        memory=memory,
        held=len(images_held(node.output)),
        rows=len((node.output / "volumes.csv").read_text(encoding="utf-8").splitlines()) - 1,
        exit_code=exit_code,
        log=node.log.read_text(),
    )

"""Job after job with one warm Segmenter, as a service runs them."""

from contextlib import closing
from pathlib import Path

from medunet_monai.errors import OutputError
from medunet_monai.inference.evaluator import attempt
from medunet_monai.inference.segmenter import Item, Segmenter, label_array
from medunet_monai.plan import Plan
from medunet_monai.prediction.folder import OutputFolder
from medunet_monai.prediction.job import PredictionJob
from medunet_monai.prediction.method import Method
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.outcomes import JobResult
from medunet_monai.prediction.overview import Overview
from medunet_monai.prediction.saving import Draft
from medunet_monai.preprocessing.transforms import SCAN
from medunet_monai.scan import Source


class Predictor:
    """Prints and logs nothing about a case. The folder is locked during each call, and free in between."""

    def __init__(self, segmenter: Segmenter, output_dir: str | Path, options: JobOptions | None = None) -> None:
        assert segmenter.provenance, "a record must say which weights made it"
        self.segmenter, self.options = segmenter, options or JobOptions()
        self._folder = OutputFolder(output_dir)
        self._method = Method.of_bundle(segmenter.provenance, segmenter.plan)

    def add(self, input_path: str | Path, *, report: bool = False) -> JobResult:
        """The results for the scans at `input_path`. The table and the page wait for `write_report`."""
        plan = self.segmenter.plan
        with PredictionJob(input_path, self._folder, self._method, self.options, plan=plan) as job:
            for source in job.pending:
                hand_over(job, self._segment(source), plan)
            return job.finish(report=report)

    def _segment(self, source: Source) -> Item:
        item = {"image": source, "source": source}
        return attempt(lambda: self.segmenter.segment(self.segmenter.prepare(item)), item)

    def write_report(self) -> Path:
        """Write the table and the page for every result in the folder. Returns the page."""
        with closing(self._folder):
            self._folder.open()
            overview = Overview(self._folder, self.options, self.segmenter.plan)
            if page := overview.write():
                return page
            raise OutputError(overview.failures[-1])


def hand_over(job: PredictionJob, item: Item, plan: Plan) -> None:
    """Give the job what the Segmenter made of one of its pending sources."""
    if "error" in item:
        job.fail(item["source"], item["error"])
        return
    draft = Draft(
        scan=item[SCAN],
        labels=label_array(item),
        plan=plan,
        signals=item.get("confidence"),
        probabilities=item.get("probabilities"),
    )
    job.save(item["source"], draft)

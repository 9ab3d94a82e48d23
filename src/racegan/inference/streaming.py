"""Translation of any number of images on all cores, in bounded memory."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image

from racegan.imaging.align import Points
from racegan.imaging.files import read_image
from racegan.imaging.reading import WORKING_COPIES, estimate_buffered_pixels
from racegan.imaging.srgb import SRGBImage, to_srgb_image
from racegan.inference.placement import MIN_CROP_PIXELS
from racegan.inference.prepared_image import Face, make_batch_slices
from racegan.inference.requests import Request
from racegan.inference.translator import TranslatedImage, Translator
from racegan.utils.devices import CPU
from racegan.utils.errors import PictureError, call_or_return_error
from racegan.utils.parallel import MAX_BUFFERED_PIXELS, imap_bounded, map_parallel
from racegan.utils.storage import Readable

MAX_SKIPPED_JOBS = 64  # per batch, so that progress is reported during a long run of empty or unreadable jobs
MAX_OUTPUT_PIXELS = 32_000_000  # in one result, when the outputs are images


class TranslationJob[Key](NamedTuple):
    """One image and the translations to make of it.

    Attributes:
        key: Any value with which the caller identifies the job.
        image: The image, or a file to read it from.
        requests: The translations. If there are none, the image is not read.
        landmarks: The faces to edit in a full image. If empty, all faces are detected.
    """

    key: Key
    image: Readable | Image.Image | SRGBImage
    requests: Sequence[Request]
    landmarks: Sequence[Points] = ()


class Translation[Key](NamedTuple):
    """One translated image, as ``postprocess`` receives it."""

    job: TranslationJob[Key]
    index: int  # type: ignore[assignment]  # of the request in `job.requests`
    request: Request
    image: Image.Image
    source: SRGBImage
    faces: list[Face]

    @property
    def landmarks(self) -> list[Points]:
        """The landmarks of all faces of a full image; empty for an aligned crop."""
        return [face.landmarks for face in self.faces if face.landmarks is not None]


class JobResult[Key](NamedTuple):
    """The outputs of a job.

    Attributes:
        job: The job.
        requests: The requests that this result covers.
        outputs: One output per request. With an ``error``, only those before the first request that failed.
        faces: The image's faces, including declined ones.
        error: Why the job failed, or None.
    """

    job: TranslationJob[Key]
    requests: Sequence[Request]
    outputs: list[Any]
    faces: list[Face]
    error: PictureError | None = None

    @property
    def declined_count(self) -> int:
        return sum(face.decline_reason is not None for face in self.faces)

    @property
    def translated_count(self) -> int:
        return len(self.faces) - self.declined_count


def iter_translations[Key](
    translator: Translator,
    jobs: Iterable[TranslationJob[Key]],
    aligned: bool,
    postprocess: Callable[[Translation[Key]], Any] | None = None,
    *,
    require_largest_face: bool = False,
) -> Generator[JobResult[Key]]:
    """Read, batch and translate images. Batches do not depend on the number of cores, so neither do the outputs.

    Close the generator to stop early: until then, worker threads may be running ``postprocess``.

    Args:
        translator: The translator.
        jobs: The jobs, which are consumed lazily.
        aligned: Whether the images are face crops.
        postprocess: Converts each translation to its output in a worker thread, for example by saving it. A
            ``PictureError`` that it raises fails the job; other exceptions propagate. If ``None``, the outputs are
            the translated images.
        require_largest_face: Whether a job fails when its first face is declined, and not only when all are.

    Yields:
        One result per job, in order. Without ``postprocess``, a job whose images exceed ``MAX_OUTPUT_PIXELS`` yields
        several consecutive results, each for a slice of its requests.
    """
    worker = _BatchWorker(translator, aligned, postprocess, require_largest_face)
    batches = _iter_batches(_iter_tasks(jobs, split_jobs=postprocess is None), translator, aligned)
    device = CPU if aligned else translator.image_device  # crops are decoded and saved while a GPU translates others
    with closing(imap_bounded(worker.process_batch, batches, _estimate_batch_pixels, device)) as results:
        for batch_results in results:
            yield from batch_results


@dataclass
class _Task:
    """A job, or a slice of its requests, with the decoded image and the results so far."""

    result: JobResult[Any]
    image: Image.Image | SRGBImage | None = None  # None if there is nothing to translate
    pixel_count: int = 0

    def record_error(self, error: PictureError) -> None:
        self.result = self.result._replace(error=error)
        self.image = None


def _iter_tasks(jobs: Iterable[TranslationJob[Any]], split_jobs: bool) -> Iterator[_Task]:
    for job in jobs:
        yield from _create_tasks(job, split_jobs)


def _create_tasks(job: TranslationJob[Any], split_job: bool) -> Iterator[_Task]:
    if not job.requests:
        yield _Task(JobResult(job, (), [], []))
        return
    image = call_or_return_error(_load_image, job)
    if isinstance(image, PictureError):
        yield _Task(JobResult(job, job.requests, [], [], image))
        return
    pixel_count = image.width * image.height
    slice_size = MAX_OUTPUT_PIXELS // pixel_count if split_job else len(job.requests)
    for request_slice in make_batch_slices(len(job.requests), slice_size):
        yield _Task(JobResult(job, job.requests[request_slice], [], []), image, pixel_count)


def _load_image(job: TranslationJob[Any]) -> Image.Image | SRGBImage:
    """Decode an image. Color conversion is left to the workers, unless Pillow's copy must be freed at once."""
    if isinstance(job.image, Image.Image | SRGBImage):
        return to_srgb_image(job.image)
    image = read_image(job.image)
    exceeds_budget = estimate_buffered_pixels(image.width * image.height, len(job.requests)) > MAX_BUFFERED_PIXELS
    return SRGBImage(image) if exceeds_budget else image


def _iter_batches(tasks: Iterable[_Task], translator: Translator, aligned: bool) -> Iterator[list[_Task]]:
    """Group aligned crops into full batches. Full images gain nothing from batching, so each ends its batch."""
    min_batch_pixels = translator.batch_pixels if aligned else 1
    batch: list[_Task] = []
    for task in tasks:
        batch.append(task)
        del task  # so that the image is freed before the next one is decoded
        crop_pixels = [max(task.pixel_count, MIN_CROP_PIXELS) for task in batch if task.image]
        if sum(crop_pixels) >= min_batch_pixels or len(batch) - len(crop_pixels) == MAX_SKIPPED_JOBS:
            yield batch
            batch = []
    if batch:
        yield batch


def _estimate_batch_pixels(batch: Sequence[_Task]) -> int:
    return sum(estimate_buffered_pixels(task.pixel_count, len(task.result.requests)) for task in batch)


@dataclass(frozen=True)
class _BatchWorker:
    translator: Translator
    aligned: bool
    postprocess: Callable[[Translation[Any]], Any] | None
    require_largest_face: bool

    def process_batch(self, batch: Sequence[_Task]) -> list[JobResult[Any]]:
        """Translate and postprocess as many requests at a time as fit the memory budget."""
        for task in batch:
            if task.image:
                source = call_or_return_error(to_srgb_image, task.image)
                if isinstance(source, PictureError):
                    task.record_error(source)
                else:
                    task.image = source
        slice_size = MAX_BUFFERED_PIXELS // max(1, sum(task.pixel_count for task in batch)) - WORKING_COPIES
        request_count = max(len(task.result.requests) for task in batch)
        for request_slice in make_batch_slices(request_count, slice_size):
            if tasks := [task for task in batch if task.image and task.result.requests[request_slice]]:
                self._process_requests(tasks, request_slice)
        for task in batch:
            task.image = None
        return [task.result for task in batch]

    def _process_requests(self, tasks: Sequence[_Task], request_slice: slice) -> None:
        translations: list[tuple[_Task, Translation[Any]]] = []
        for task, (images, faces, error) in zip(tasks, self._translate_tasks(tasks, request_slice), strict=True):
            task.result = task.result._replace(faces=faces)
            if error:
                task.record_error(error)
                continue
            assert isinstance(task.image, SRGBImage)
            for index, image in enumerate(images, request_slice.start):
                request = task.result.requests[index]
                translations.append((task, Translation(task.result.job, index, request, image, task.image, faces)))
        outputs = map_parallel(self._compute_output, [translation for _, translation in translations])
        for (task, _), (output, error) in zip(translations, outputs, strict=True):
            if task.result.error:
                continue
            if error:
                task.record_error(error)
            else:
                task.result.outputs.append(output)

    def _translate_tasks(self, tasks: Sequence[_Task], request_slice: slice) -> list[TranslatedImage]:
        """If memory runs out, retry each image alone, so that only one that is too large fails."""
        results = call_or_return_error(
            self.translator.translate_batch,
            [task.image for task in tasks],
            [task.result.requests[request_slice] for task in tasks],
            self.aligned,
            [task.result.job.landmarks for task in tasks],
            self.require_largest_face,
        )
        if not isinstance(results, PictureError):
            return results
        if len(tasks) == 1:
            return [TranslatedImage([], [], results)]
        return [self._translate_tasks([task], request_slice)[0] for task in tasks]

    def _compute_output(self, translation: Translation[Any]) -> tuple[Any, PictureError | None]:
        """Return the output, or the error that ``postprocess`` raised. An error that it returns is an output."""
        postprocess = self.postprocess
        if postprocess is None:
            return translation.image, None
        result = call_or_return_error(lambda: (postprocess(translation), None))
        return (None, result) if isinstance(result, PictureError) else result

"""CoDATS's five public data sets. To add one, write a reader and give it an entry here."""

from dataclasses import dataclass

from advskm_tf.data.builtin.archives import Archive
from advskm_tf.data.types import DatasetInfo


@dataclass(frozen=True)
class PublicDataset:
    """A public data set's metadata, archive and reader."""

    info: DatasetInfo
    archive: Archive
    # A module of `advskm_tf.data.builtin.readers`, imported only when records are built.
    reader_module: str
    # Whether --normalize applies to it.
    uses_normalize: bool = True


def _build_info(
    name: str,
    subjects: range,
    classes: str,
    sensors: str = "acc",
    window_length: int = 128,
    sample_rate: float | None = None,
) -> DatasetInfo:
    """Build a `DatasetInfo` from space-separated class and sensor names."""
    channel_names = tuple(f"{sensor}_{axis}" for sensor in sensors.split() for axis in "xyz")
    return DatasetInfo(
        name,
        domains=tuple(map(str, subjects)),
        class_names=tuple(classes.split()),
        channel_names=channel_names,
        sensors=tuple((x_index, x_index + 1, x_index + 2) for x_index in range(0, len(channel_names), 3)),
        window_length=window_length,
        sample_rate=sample_rate,
    )


_UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_WISDM_URL = "https://www.cis.fordham.edu/wisdm/includes/datasets/latest"

_DATASETS = (
    PublicDataset(
        _build_info(
            "ucihar",
            subjects=range(1, 31),
            classes="walking walking_upstairs walking_downstairs sitting standing laying",
            sensors="body_acc body_gyro total_acc",
            sample_rate=50,
        ),
        Archive(
            f"{_UCI_URL}/00240/UCI%20HAR%20Dataset.zip",
            sha256="2045e435c955214b38145fb5fa00776c72814f01b203fec405152dac7d5bfeb0",
            max_member_mib=256,
            outer_zip_name="human+activity+recognition+using+smartphones.zip",
        ),
        reader_module="ucihar",
        uses_normalize=False,
    ),
    PublicDataset(
        _build_info("ucihhar", subjects=range(9), classes="bike sit stand walk stairsup stairsdown"),
        Archive(
            f"{_UCI_URL}/00344/Activity%20recognition%20exp.zip",
            sha256="d4c0c53b195b523859bf71f5a349d164c7a604a321ff6b0972fbed6e03b46582",
            max_member_mib=4096,
            outer_zip_name="heterogeneity+activity+recognition.zip",
        ),
        reader_module="hhar",
    ),
    PublicDataset(
        _build_info(
            "wisdm_ar",
            subjects=range(33),
            classes="Walking Jogging Sitting Standing Upstairs Downstairs",
            sample_rate=20,
        ),
        Archive(
            f"{_WISDM_URL}/WISDM_ar_latest.tar.gz",
            sha256="e573791269aab4a629721cf04b6031b7cbf8e14261cd2bc86e65887a2bc592d7",
            max_member_mib=1024,
        ),
        reader_module="wisdm",
    ),
    PublicDataset(
        _build_info(
            "wisdm_at", subjects=range(51), classes="Walking Jogging Stairs Sitting Standing LyingDown"
        ),
        Archive(f"{_WISDM_URL}/WISDM_at_latest.tar.gz", sha256=None, max_member_mib=4096),
        reader_module="wisdm",
    ),
    PublicDataset(
        _build_info(
            "uwave", subjects=range(1, 9), classes="0 1 2 3 4 5 6 7", window_length=315, sample_rate=100
        ),
        Archive(
            "https://zhen-wang.appspot.com/rice/files/uwave/uWaveGestureLibrary.zip",
            sha256="044855038932dfe6a83ba67e327a93a75dd0fd383543643298dd205e7eac70be",
            max_member_mib=16,
        ),
        reader_module="uwave",
    ),
)
# By data set, what a reader of its scores must know.
SCORE_NOTICES = {
    "ucihar": "UCI HAR's windows overlap by half, so in CoDATS's splits held-out windows share samples "
    "with the same person's training windows."
}
PUBLIC_DATASETS = {dataset.info.name: dataset for dataset in _DATASETS}

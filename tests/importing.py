"""Access to an import's windows before they are split."""

from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.paths import list_input_files
from advskm_tf.data.importer.pipeline import read_windows


def read_index(paths, options):
    diagnostics = Diagnostics()
    return read_windows(list_input_files(paths, options, diagnostics), options, diagnostics)


def get_source_windows(index):
    return index.get_windows(index.source_windows.view_indices)


def get_source_labels(index):
    return [[*index.label_names, None][code] for code in index.source_windows.label_codes]

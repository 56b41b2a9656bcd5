import pytest

from advskm_tf.cli.main import main
from advskm_tf.data import catalog


@pytest.fixture
def run_import(tmp_path, monkeypatch, capsys):
    """Run `advskm import` in an empty directory, and return the DatasetInfo, splits by domain and summary."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, name="own"):
        main(["import", *map(str, arguments), f"--name={name}"])
        info = catalog.get_dataset_info(name, "datasets")
        domain_splits = {domain: catalog.load_domain(info, domain, "datasets") for domain in info.domains}
        return info, domain_splits, capsys.readouterr().out

    return run_command

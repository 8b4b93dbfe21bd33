"""The lint for dead code finds a field that is only written."""

from dead_code import dead_code
from helpers import write_files

SOURCE = """
@dataclass
class Payload:
    files: list
    libraries: list
    printed: int

class Reader:
    def __init__(self, session):
        self.position = 0
        session.verify = True

def only_tested(): ...

print(replace(Payload([], [], 1), libraries=["a"]).files, Reader)
"""


def test_what_nothing_reads_is_listed(tmp_path):
    files = {
        "src/a.py": SOURCE,
        "tests/test_a.py": "only_tested()",
        "docs/schemas/a.json": '{"properties": {"printed": {}}}',
    }
    write_files(tmp_path, files)
    assert [line.split("'")[1] for line in dead_code(tmp_path)] == ["libraries", "position", "only_tested"]

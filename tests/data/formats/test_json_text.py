import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nerfcli import limits
from nerfcli.data.formats.json_text import read_json
from nerfcli.errors import UserError

CLEAN = {"url": "http://a/*b*/ # nan,]", "path": "dir\\", "k1": 0.001, "name": "é写", "rows": [[1, 2], {"a": None}]}
TYPED = """// made by hand
{ "url": "http://a/*b*/ # nan,]", /* a "quoted"
  remark */ "path": "dir\\\\", # it's here
  "k1": 1e-3, "name": "é写",
  "rows": [[1, 2, ], {"a": null, }, // last
  ],
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_comments_trailing_commas_and_editors_change_nothing(tmp_path, encoding, newline):
    (tmp_path / "a.json").write_text(TYPED, encoding, newline=newline)
    assert read_json(tmp_path / "a.json") == CLEAN


def test_every_spelling_of_no_number_is_read(tmp_path):
    (tmp_path / "a.json").write_text("[NaN, nan, -nan, -nan(ind), inf, -inf, -Infinity, 1e999]")
    assert [math.isfinite(value) for value in read_json(tmp_path / "a.json")] == [False] * 8


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'/* one\ntwo */ {"a": 1\n "b": 2}', "line 3, column 2"),
        (b'{"a": [1, 2', "cut short"),
        (b"", "empty"),
        (b'{"a": "caf\xe9"}', "UTF-8"),
        (b'{"fl_x": 1, "w": 2, "fl_x": 3}', "`fl_x` twice"),
        (b"[" * 200_000, "nested"),
        (b"[" * (limits.NESTING + 1) + b"]" * (limits.NESTING + 1), "nested"),
        (b'"file_path"' * (limits.FRAMES + 1), "limit of 100,000"),
        (b'[1,] "' + b'\\"' * 200_000, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, words):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(UserError, match=rf"a\.json.*{words}"):
        read_json(tmp_path / "a.json")


def test_nesting_up_to_the_limit_is_read(tmp_path):
    text = "[" * limits.NESTING + "]" * limits.NESTING
    (tmp_path / "a.json").write_text(text)
    assert read_json(tmp_path / "a.json") == json.loads(text)


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(limits.JSON_BYTES + 1)
    with pytest.raises(UserError, match="bytes, past the limit"):
        read_json(tmp_path / "a.json")


TRICKY_TEXT = st.text('ab"\\/*#,]}\nnif ')
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | TRICKY_TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TRICKY_TEXT, inner),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None)
@given(VALUES, st.sampled_from(['// ",]', '/* " // */', "# /*"]))
def test_a_comment_on_every_line_never_changes_the_value(tmp_path_factory, value, comment):
    path = tmp_path_factory.getbasetemp() / "commented.json"
    path.write_text("".join(f"{line} {comment}\n" for line in json.dumps(value, indent=1).split("\n")))
    assert read_json(path) == value

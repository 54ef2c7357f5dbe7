"""Images and notebooks."""

import base64
import json

import pytest

from bashward import BashTool, TextEditorTool
from bashward.agent.images import within_limits
from bashward.editor import commands
from bashward.editor.images import MAX_BYTES
from bashward.editor.report import Failure
from bashward.editor.request import Create, Insert, Replace, View
from tests.support.images import SAVED, image_block, png

IMAGES = {"png": png(), **SAVED}


def view(data, name="f", lines=None):
    return commands.view(View(name, lines), name, data, lambda text: [], 30_000)


@pytest.mark.parametrize("kind", IMAGES)
def test_an_image_is_known_by_its_content_and_one_that_is_cut_short_is_never_sent(kind):
    data = IMAGES[kind]
    report = view(data, "f.txt")
    assert report.block == image_block(data, f"image/{kind.split()[0]}")
    assert f"image of 3 x 2 pixels, {len(data)} bytes" in report.text
    for length in range(14, len(data)):
        with pytest.raises(Failure, match="damaged or cut short"):
            view(data[:length])


def test_the_limits_are_the_apis():
    room = MAX_BYTES - len(png())
    assert len(view(png(padding=room)).block["source"]["data"]) == 5 << 20
    assert view(png(8000, 1)).block
    for data in png(padding=room + 1), png(8001, 1), png(1, 8001):
        with pytest.raises(Failure, match="make a smaller copy"):
            view(data)


def test_the_model_gets_the_image_and_the_result_and_the_log_keep_text(workspace):
    (workspace / "a.png").write_bytes(png())
    records, given = [], {"command": "view", "path": "a.png"}
    text = f"{workspace}/a.png holds a PNG image of 3 x 2 pixels, {len(png())} bytes.\n"
    with BashTool(workspace, audit_sink=records.append) as bash:
        editor = TextEditorTool(bash)
        call = {"type": "tool_use", "id": "t", "name": editor.name, "input": given}
        from_code = call | {"caller": {"type": "code_execution_20260120", "tool_id": "s"}}
        reply = {"content": [call, from_code], "stop_reason": "tool_use"}
        for results in editor.handle(reply), bash.handle(reply, others={editor.name: editor.execute}):
            assert results[0]["content"] == [{"type": "text", "text": text}, image_block(png())]
            assert results[1]["content"] == text
        assert editor.execute(given).content == text
    assert {record["content"] for record in records if record["kind"] == "result"} == {text}


@pytest.mark.parametrize(
    ("earlier", "said"),
    [
        ([png()] * 99, None),
        ([png()] * 100, "100 images"),
        ([png(2001, 1)] * 19, None),
        ([png(2001, 1)] + [png()] * 19, "only 20 images if one is over 2000 pixels"),
        ([png(padding=3_000_000)] * 4, "12 MB of images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_history_never_holds_more_images_than_a_request_may(earlier, said):
    history = [{"type": "tool_result", "content": [image_block(data)]} for data in earlier]
    (block,) = within_limits([image_block(png())], history, 100)
    assert said in block["text"] if said else block == image_block(png())


PLOT = base64.b64encode(png(padding=50_000)).decode()
DRAWING = [f'<path d="M {number} 0"/>\n' for number in range(3000)]
CELLS = [
    {"source": ["plot()"], "outputs": [{"data": {"image/png": PLOT + "\n", "text/plain": ["<Figure>"]}}]},
    {"source": ["draw()"], "outputs": [{"data": {"image/svg+xml": DRAWING}}]},
    {"source": [f"![](data:image/png;base64,{PLOT})\n", '"image/png": "is only text in a cell"']},
]
NOTEBOOK = json.dumps({"cells": CELLS, "nbformat": 4}, indent=1).encode()


def edit(request, data=NOTEBOOK):
    return commands.edit(request, "n.ipynb", data, lambda text: [])


@pytest.mark.parametrize(
    "data", [NOTEBOOK, NOTEBOOK.replace(b"\n", b"\r\n"), NOTEBOOK.replace(b"\n", b"")], ids=len
)
def test_a_notebooks_view_leaves_out_images_and_keeps_line_numbers(data):
    report = view(data, "n.ipynb")
    assert len(report.text) < 2000
    assert all(text in report.text for text in ("plot()", "<Figure>", "is only text in a cell"))
    assert "embedded images are left out" in report.notices[0]
    assert report.text.splitlines()[-1].split()[0] == str(len(data.splitlines()))


def test_an_edit_around_an_image_keeps_it_and_one_that_covers_it_removes_it():
    row = next(row for row in view(NOTEBOOK, "n.ipynb").text.splitlines() if "image/png" in row)
    line = row.partition("\t")[2] + "\n"
    data, report = edit(Replace("n", line, f'"a": 1,\n{line}"b": 2,\n'))
    assert json.loads(data)["cells"][0]["outputs"][0]["data"]["image/png"] == PLOT + "\n"
    assert (report.notices, PLOT[:50] in report.text + report.diff) == ((), False)
    assert list(json.loads(edit(Replace("n", line, ""))[0])["cells"][0]["outputs"][0]["data"]) == [
        "text/plain"
    ]
    for request in Create("n", line), Insert("n", 1, line):
        with pytest.raises(Failure, match="only stands for an image"):
            edit(request)


def test_an_edit_that_breaks_a_notebooks_json_says_where():
    broken, report = edit(Replace("n", "plot()", 'plot("x")'))
    assert "is no longer valid JSON" in report.notices[0]
    assert report.notices[0].endswith("at line 5, column 12")
    assert "is not valid JSON" in edit(Replace("n", "draw", "show"), broken)[1].notices[0]
    assert edit(Replace("n", '"x"', "'x'"), broken)[1].notices == ()

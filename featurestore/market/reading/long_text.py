"""Reading delimited text that may be larger than memory, in pieces.

A first pass finds what is known only of the whole text: its encoding, its ending and its quotes. Arrow then finds
where the rows end, so a quoted cell may have line breaks.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.csv

from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.inputs import InputFile
from featurestore.market.reading.text import cut_character, decode, encodings_of, find_layout, read_text
from featurestore.market.reading.text_rows import LONGEST_ROW, RowParser

ENDING_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Outline:
    """A text's encoding, its first and last characters, and its number of quotes."""

    encoding: str
    head: str
    ending: str
    quotes: int


def text_pieces(file: InputFile, rules: ColumnRules, piece_bytes: int | None) -> Iterator[Cells]:
    """Read delimited text as `read_text` does. One of over `piece_bytes` comes in pieces of about that size.

    Only the last piece counts the remarks, and says whether the text may have been cut off.
    """
    outline = _outline(file, piece_bytes) if piece_bytes and _is_longer(file, piece_bytes) else None
    if not (outline and piece_bytes):
        yield read_text(file.name, decode(file.name, file.read()), rules)
        return
    layout = find_layout(file.name, outline.head.removeprefix("\ufeff"), rules)
    above = outline.head[: layout.skipped + outline.head.startswith("\ufeff")]
    parser, held = RowParser(file.name, layout), list[pa.RecordBatch]()
    block_bytes = min(LONGEST_ROW, piece_bytes // 4)
    with file.open() as raw, parser.refusing_damaged_rows():
        stream = raw
        if outline.encoding != "utf_8":
            stream = pa.transcoding_input_stream(pa.PythonFile(raw, "r"), outline.encoding, "utf_8")
        stream.read(len(above.encode()))
        for batch in pa.csv.open_csv(stream, *parser.options(block_size=block_bytes)):
            held.append(batch)
            if len(held) > piece_bytes // block_bytes + 1:  # Two blocks stay, so that a footer is seen whole.
                yield Cells(parser.table(pa.Table.from_batches(held[:-2])), True, has_header=layout.has_header)
                del held[:-2]
    last = parser.table(pa.Table.from_batches(held))
    yield parser.last_cells(last, outline.ending, odd_quotes=(outline.quotes - above.count('"')) % 2 == 1)


def _is_longer(file: InputFile, size: int) -> bool:
    """Whether a file has more than `size` bytes once it is unpacked."""
    with file.open() as stream:
        while size >= 0 and (block := stream.read(min(size + 1, LONGEST_ROW))):
            size -= len(block)
    return size < 0


def _outline(file: InputFile, piece_bytes: int) -> Outline | None:
    """Try UTF-8, and then what the first bytes that are not UTF-8 suggest. None leaves the file to be read whole."""
    block_bytes = min(2 * LONGEST_ROW, piece_bytes)
    try:
        return _scan(file, "utf_8", block_bytes)
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data":
            raise cut_character(file.name) from None
        is_utf_16 = b"\0" in error.object
        whole_lines = error.object if is_utf_16 else error.object.rpartition(b"\n")[0]
        candidates = encodings_of(whole_lines[: len(whole_lines) - is_utf_16 * (len(whole_lines) % 2)])
    for encoding in candidates:
        try:
            return _scan(file, encoding, block_bytes)
        except UnicodeError:
            continue
    return None


def _scan(file: InputFile, encoding: str, block_bytes: int) -> Outline | None:
    decoder, found = codecs.getincrementaldecoder(encoding)(), Outline(encoding, "", "", 0)
    with file.open() as stream:
        while block := stream.read(block_bytes):
            text = decoder.decode(block)
            ending = (found.ending + text[-ENDING_CHARACTERS:])[-ENDING_CHARACTERS:]
            found = replace(found, head=found.head or text, ending=ending, quotes=found.quotes + text.count('"'))
    decoder.decode(b"", final=True)
    return None if found.ending.endswith("\x1a") else found

"""A result as HTML, for notebooks."""

import base64
import io
from html import escape
from pkgutil import resolve_name

from organloc.core.results import OrganResults
from organloc.export.documents import PAINTERS


def result_html(result: OrganResults) -> str:
    rows, picture = result.rows(), io.BytesIO()
    resolve_name(PAINTERS[result.task])(result).save(picture, "PNG")
    head = "".join(f"<th>{escape(key)}</th>" for key in (rows[0] if rows else ()))
    body = "".join(
        "<tr>"
        + "".join(f"<td>{escape('' if cell is None else str(cell))}</td>" for cell in row.values())
        + "</tr>"
        for row in rows
    )
    notes = "".join(f"<p>{escape(finding.message)}</p>" for finding in result.findings)
    encoded = base64.b64encode(picture.getvalue()).decode()
    image = f'<img alt="Where the organs were found" src="data:image/png;base64,{encoded}">'
    return f"<div>{notes}<table><tr>{head}</tr>{body}</table>{image}</div>"

"""Colours a printed program for a notebook."""

import html
import re

# A notebook may be light or dark, so these are of middle brightness.
_STYLES = {
    "comment": "color:#808890;font-style:italic",
    "string": "color:#2e9a4e",
    "keyword": "color:#a45fd8;font-weight:bold",
    "decorator": "color:#c87a14",
    "builtin": "color:#2f86dc",
    "number": "color:#d2603a",
}


def _tokens(comment: str, keywords: str, builtin: str) -> re.Pattern[str]:
    patterns = {
        "comment": comment,
        "string": r'"(?:[^"\\\n]|\\.)*"',
        "keyword": rf"(?<![\w%.])(?:{'|'.join(keywords.split())})\b",
        "decorator": r"@[\w.]+",
        "builtin": builtin,
        "number": r"(?<![\w%.])\d[\w.]*",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()))


_SCRIPT = _tokens(
    r"#.*",
    "and as assert break class continue def elif else for if in not or pass return while with True False None",
    r"\b[A-Z]\.[\w.]+",
)
_RELAY = _tokens(
    r"//.*|/\*.*?\*/",
    "def else fn for if in let match ref type with True False None",
    r"(?<![\w%.])[A-Za-z_][\w.]*(?=[(\[])",
)


def highlight(text: str, language: str) -> str:
    """HTML that shows `text`, all of which is escaped."""
    parts, end = [], 0
    for token in (_RELAY if language == "Relay" else _SCRIPT).finditer(text):
        parts.append(html.escape(text[end : token.start()]))
        parts.append(f'<span style="{_STYLES[str(token.lastgroup)]}">{html.escape(token.group())}</span>')
        end = token.end()
    return f'<pre style="white-space:pre;overflow-x:auto">{"".join(parts)}{html.escape(text[end:])}</pre>'

"""A Griffe extension for the API reference, which shows a docstring's `>>>` examples as code.

Griffe does that only inside an "Examples:" section. Elsewhere, Markdown would read them as quotes.
"""

import re

import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)  # it ends at a blank line


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring is not None:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

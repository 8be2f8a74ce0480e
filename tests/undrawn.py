"""For tests of a report's text and tables: most of its time goes into rendering its pictures."""

from unittest import mock

undrawn = mock.patch("rlhydra.analysis.report._image", lambda *_: b"")  # decorates a test

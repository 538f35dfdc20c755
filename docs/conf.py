"""Sphinx's settings. The source folder is the checkout, so links work as in the repository."""

import sys

import linkfit

project, release = "linkfit", linkfit.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx_external_toc",
]
external_toc_path = "docs/contents.yml"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3

sys.modules["linkfit.plot"] = linkfit.plot  # documented under the name that users write
default_role = "py:obj"
add_module_names = False
autodoc_default_options = {"exclude-members": "blocks, of"}  # plumbing of the printed results
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "linkfit"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = html_show_copyright = html_domain_indices = False
copybutton_exclude = ".linenos, .gp, .go"  # copy the code without its prompts and output


def _close_examples(app, name, source):
    """Doctest needs a blank line before the fence that ends an example, and a reader does not."""
    source[0] = source[0].replace("\n\n```\n", "\n```\n")


def _keep_colons(app, what, name, obj, options, lines):
    """Napoleon takes an attribute's text up to a colon for its type, unless a comment is first."""
    if what in ("attribute", "property") and lines:
        lines[:0] = ["..", ""]


def setup(app):
    app.connect("autodoc-process-docstring", _keep_colons, priority=400)
    app.connect("source-read", _close_examples)

"""Sphinx's settings. ``make docs`` builds the manual in build/docs."""

import olp

project, release = "olp", olp.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3  # links to headings work here as they do on a code host
add_module_names = False
autodoc_typehints = "none"  # the docstrings give the types
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # keeps a trailing underscore
napoleon_use_param = False  # which would split "a, b" and repeat their description
napoleon_use_rtype = False

smartquotes_action = "D"  # dashes only, since quotes are often code
html_theme = "furo"
html_title = "olp"
html_show_copyright = False


def skip_inherited_plumbing(app, what, name, member, skip, options):
    """scikit-learn's own methods belong to its manual, and link to pages there."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited_plumbing)

"""A library that shows other workspaces only its public headers."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load(":rules.bzl", "weft_library")

def weft_public_library(
        name,
        public_hdrs,
        visibility,
        internal_visibility,
        hdrs = None,
        deps = [],
        internal_deps = [],
        **kwargs):
    """Defines `name`, which has the public headers, and `name_internal`, which has all of them.

    Both link the same code, which is compiled once.

    Args:
      name: the public target's name.
      public_hdrs: the headers that weft.h reaches.
      visibility: that of `name`, usually `//:LAYER_users`.
      internal_visibility: that of `name_internal`, at most `//:LAYER_internal`.
      hdrs: the other headers. It defaults to the rest of the folder's .h files.
      deps: what the public headers include. These must be public targets.
      internal_deps: what only the other headers include.
      **kwargs: passed to weft_library for `name_internal`, such as `srcs` and `implementation_deps`.
    """
    weft_library(
        name = name + "_headers",
        srcs = [],
        hdrs = public_hdrs,
        visibility = ["//visibility:private"],
        deps = deps,
    )
    weft_library(
        name = name + "_internal",
        hdrs = native.glob(["*.h"], exclude = public_hdrs) if hdrs == None else hdrs,
        visibility = internal_visibility,
        deps = [name + "_headers"] + internal_deps,
        **kwargs
    )
    cc_library(
        name = name,
        implementation_deps = [name + "_internal"],
        visibility = visibility,
        deps = [name + "_headers"],
    )

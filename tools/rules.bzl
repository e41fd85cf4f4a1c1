"""The macros that weft's BUILD files use."""

load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

# GCC takes the parts of a joined library for headers, and so warns of a class that is defined in one
# and has a field of a file-local type.
JOINED_PIMPL_COPTS = ["-Wno-subobject-linkage"]

def weft_library(name, srcs = None, hdrs = None, joined = True, cold = False, copts = [], **kwargs):
    """A library whose headers are included as `weft/FOLDER/FILE.h`.

    Its .cc files are compiled as one, which halves a clean build, since most of a file's time goes
    to the same headers and templates. So file-local names must differ within a library.

    Args:
      name: the target's name.
      srcs: defaults to the folder's .cc files.
      hdrs: defaults to the folder's .h files.
      joined: False compiles each file on its own, as is always done under tests/.
      cold: True for code that takes no noticeable time to run, which is then optimised less.
      copts: more options for the compiler.
      **kwargs: passed to cc_library.
    """
    if srcs == None:
        srcs = native.glob(["*.cc"], allow_empty = True)
    parts = [src for src in srcs if src.endswith(".cc")]
    if joined and len(parts) > 1 and not native.package_name().startswith("tests"):
        native.genrule(
            name = name + "_joined",
            srcs = parts,
            outs = [name + ".joined.cc"],
            cmd = """awk 'FNR == 1 { print "#line 1 \\"" FILENAME "\\"" } 1' $(SRCS) >$@""",
            visibility = ["//visibility:private"],
        )
        srcs = [src for src in srcs if src not in parts] + [name + ".joined.cc"]
    cc_library(
        name = name,
        srcs = srcs,
        hdrs = native.glob(["*.h"], allow_empty = True) if hdrs == None else hdrs,
        copts = copts + (["-O1"] if cold else []),
        include_prefix = "weft",
        linkstatic = True,
        strip_include_prefix = "/",
        **kwargs
    )

def weft_test(name, srcs = None, deps = [], size = "medium", **kwargs):
    """A Catch2 test, compiled without optimisation because that is three times as quick.

    Args:
      name: the target's name.
      srcs: defaults to the folder's .cc and .h files.
      deps: what it tests.
      size: Bazel's test size.
      **kwargs: passed to cc_test.
    """
    cc_test(
        name = name,
        srcs = native.glob(["*.cc", "*.h"], allow_empty = True) if srcs == None else srcs,
        copts = ["-O0", "-U_FORTIFY_SOURCE"],
        deps = deps + ["//tests/support", "@weft_catch2"],
        size = size,
        **kwargs
    )

"""weft_kernel_library: builds kernels for the host and, where there is a toolkit, for CUDA."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("@weft_cuda//:toolkit.bzl", "HAS_CUDA")
load("//third_party:cuda_rules.bzl", "cuda_objects")

_HOST_ENTRY = "template struct weft::internal::ListedInWeftKernelLibrary<{}>;"
_CUDA_ENTRY = "template void weft::internal::RunOnCuda<{}>(weft::kernels::CudaBackend&, const void*);"

def _source_impl(ctx):
    lines = ['#include "{}"'.format(path) for path in ctx.attr.includes] + ctx.attr.lines
    ctx.actions.write(ctx.outputs.out, "\n".join(lines) + "\n")

_source = rule(
    implementation = _source_impl,
    attrs = {"includes": attr.string_list(), "lines": attr.string_list(), "out": attr.output()},
)

# The generated files need headers that are private to weft. A rule's own dependencies need only be
# visible to the rule, so this one lends them to any workspace.
# buildifier: disable=native-cc-info
def _private_headers_impl(ctx):
    return [(ctx.attr._for_cuda if ctx.attr.cuda else ctx.attr._for_host)[CcInfo]]

_private_headers = rule(
    implementation = _private_headers_impl,
    attrs = {
        "cuda": attr.bool(),
        "_for_cuda": attr.label(default = "//kernels:instantiate_cuda"),
        "_for_host": attr.label(default = "//kernels:instantiate"),
    },
)

def weft_kernel_library(name, kernels, hdrs = [], srcs = [], deps = [], include_prefix = None, **kwargs):
    """A C++ library of kernels that `Device::Run` can run on every kind of device.

    weft/kernels/kernel.h says what a kernel is. List each kernel in exactly one such library.

    Args:
      name: the target's name.
      kernels: maps each header of this package to the kernels that it defines, by their qualified
        names, as in `{"row_dot.h": ["demo::RowDot"]}`.
      hdrs: other headers, which those include.
      srcs: sources for the host's compiler, such as those of fast bodies for the CPU.
      deps: the libraries that the headers and sources use.
      include_prefix: if it is given, headers are included as `PREFIX/PACKAGE/FILE.h`.
      **kwargs: passed to cc_library.
    """
    folders = [folder for folder in [include_prefix, native.package_name()] if folder]
    includes = ["/".join(folders + [header]) for header in kernels]
    listed = [kernel for names in kernels.values() for kernel in names]
    private = {"testonly": kwargs.get("testonly"), "visibility": ["//visibility:private"]}

    cc_library(
        name = name + "_headers",
        hdrs = kernels.keys() + hdrs,
        include_prefix = include_prefix,
        strip_include_prefix = "/" if include_prefix else None,
        deps = deps + [Label("//kernels:kernel")],
        **private
    )
    _private_headers(name = name + "_private_headers", **private)

    _source(
        name = name + "_host",
        out = name + ".host.cc",
        includes = ["weft/kernels/instantiate_host.h"] + includes,
        lines = [_HOST_ENTRY.format(kernel) for kernel in listed],
        **private
    )
    generated = [name + ".host.cc"]
    if HAS_CUDA:
        _source(
            name = name + "_cuda",
            out = name + ".cu",
            includes = ["weft/kernels/cuda/instantiate_cuda.cuh"] + includes,
            lines = [_CUDA_ENTRY.format(kernel) for kernel in listed],
            **private
        )
        _private_headers(name = name + "_cuda_headers", cuda = True, **private)
        cuda_objects(
            name = name + "_objects",
            srcs = [name + ".cu"],
            deps = [name + "_headers", name + "_cuda_headers"],
            **private
        )
        generated.append(name + "_objects")

    cc_library(
        name = name,
        srcs = srcs + generated,
        implementation_deps = [name + "_private_headers"],
        linkstatic = True,
        deps = [name + "_headers"],
        **kwargs
    )

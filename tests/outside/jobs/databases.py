"""PyTorch's databases of operators, modules and optimizers, as named cases.

A case yields its samples. A sample is a function that returns all that it has made or changed.
"""

from functools import partial

import torch
from torch.testing._internal import common_methods_invocations as operators
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import (
    _get_optim_inputs_including_global_cliquey_kwargs as optimizer_inputs,
)
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map_only

FOREACH = [
    info
    for kind in ("unary", "binary", "pointwise", "reduce", "other")
    for info in getattr(operators, f"foreach_{kind}_op_db")
]


def _gradients(results, inputs):
    results, inputs = (
        [each for each in tree_leaves(tree) if torch.is_tensor(each) and each.requires_grad]
        for tree in (results, inputs)
    )
    weights = [torch.ones_like(each) for each in results]
    return torch.autograd.grad(results, inputs, weights, allow_unused=True)


def _forward(function, sample):
    inputs = sample.input, sample.args, sample.kwargs
    return function(sample.input, *sample.args, **sample.kwargs), inputs


def _backward(function, sample):
    results, inputs = _forward(function, sample)
    return results, _gradients(results, inputs)


def _out(function, sample):
    """Into tensors that have the right size, and into those that have to grow."""
    results, _ = _forward(function, sample)
    results = tuple(results) if isinstance(results, tuple) else results
    makers = torch.zeros_like, lambda result: result.new_empty(0)
    outs = [tree_map_only(torch.Tensor, make, results) for make in makers]
    return [(_forward(partial(function, out=out), sample), out) for out in outs]


def _operator_samples(info, run, function, device, dtype):
    for sample in info.sample_inputs(device, dtype, requires_grad=run is _backward):
        yield partial(run, function, sample)


def _operator_cases(device, dtype):
    for info in [*operators.op_db, *FOREACH]:
        if not info.supports_dtype(dtype, "cpu"):
            continue
        function = info.op or info.method_variant
        forms = {
            "forward": (_forward, function),
            "backward": (_backward, dtype in info.supported_backward_dtypes("cpu") and function),
            "in-place": (_forward, info.inplace_variant),
            "out": (_out, info.supports_out and function),
        }
        for form, (run, variant) in forms.items():
            if variant:
                samples = partial(_operator_samples, info, run, variant, device, dtype)
                yield f"operators {info.full_name} {form}", samples


def _run_module(info, given, training, device, dtype):
    made, called = given.constructor_input, given.forward_input
    module = info.module_cls(*made.args, **made.kwargs).to(device).to(dtype).train(training)
    results = module(*called.args, **called.kwargs)
    inputs = called.args, called.kwargs, list(module.parameters())
    return results, module.state_dict(), training and _gradients(results, inputs)


def _module_samples(info, training, device, dtype):
    settings = {"device": device, "dtype": dtype, "requires_grad": training, "training": training}
    for given in info.module_inputs_func(info, **settings):
        yield partial(_run_module, info, given, training, device, dtype)


def _run_optimizer(info, settings, device, dtype):
    weights = [torch.randn(3, n, dtype=dtype, device=device, requires_grad=True) for n in (2, 5)]
    optimizer = info.optim_cls(weights, **settings)

    def closure():
        optimizer.zero_grad()
        loss = sum(weight.sin().abs().sum() for weight in weights)
        loss.backward()
        for weight in weights if info.only_supports_sparse_grads else ():
            weight.grad = weight.grad.to_sparse()
        return loss

    losses = [optimizer.step(closure) for _ in range(3)]
    return losses, weights, optimizer.state_dict()["state"]


def _optimizer_samples(info, device, dtype):
    for given in optimizer_inputs("cpu", dtype, info, skip=("differentiable",)):
        yield partial(_run_optimizer, info, given.kwargs, device, dtype)


def cases(device, dtype):
    """Pairs of a name, which starts with the database's, and a function that gives the samples."""
    yield from _operator_cases(device, dtype)
    for info in module_db:
        for training in (True, False) if dtype in info.dtypes else ():
            name = f"modules {info.name} {'train' if training else 'eval'}"
            yield name, partial(_module_samples, info, training, device, dtype)
    for info in optim_db if dtype.is_floating_point or dtype.is_complex else ():
        yield f"optimizers {info.name} step", partial(_optimizer_samples, info, device, dtype)

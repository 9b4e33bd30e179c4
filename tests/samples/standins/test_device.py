"""Each of these holds on a real GPU, so each must hold without one. All but the helpers launch a kernel."""

import copy
import io
import threading

import numpy
import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from little_library import SCALE, double, forward_kernel, launch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda:0")


@pytest.fixture
def x():
    return torch.randn(8, 32, device="cuda", requires_grad=True)


def test_tensors_say_where_they_are(x):
    host = torch.arange(4.0)
    made = [x, SCALE, host.cuda(), host.to("cuda:0"), host.to(0), host.to(x), host.type_as(x), x.new_zeros(2), x + 1]
    made += [torch.tensor([1], device=x.device), torch.as_tensor(host, device="cuda"), torch.ones_like(host, device=0)]
    with torch.device("cuda"):
        made.append(torch.ones(2))
    kept = [host, host * 2, host[1:], x.cpu(), x.to("cpu"), torch.zeros_like(x, device="cpu"), host.pin_memory()]
    kept += [torch.from_numpy(numpy.ones(2)), torch.empty(2, pin_memory=True)]
    assert [(tensor.device, tensor.is_cuda, tensor.get_device()) for tensor in made] == [(GPU, True, 0)] * len(made)
    assert [(tensor.device.type, tensor.is_cuda) for tensor in kept] == [("cpu", False)] * len(kept)
    host.cuda().add_(1)
    assert host.tolist() == [0, 1, 2, 3]
    with pytest.raises(AssertionError, match="needs a tensor on the GPU"):
        double(host)
    double(x)


def test_modules_move(x):
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.BatchNorm1d(32))
    assert not model[0].weight.is_cuda
    moved = [copy.deepcopy(model).cuda(), copy.deepcopy(model).to(0, torch.float16), model.to("cuda")]
    moved += [copy.deepcopy(model), copy.deepcopy(model).cpu().to(x)]
    assert not copy.deepcopy(model).to("cpu")[0].weight.is_cuda
    assert all(tensor.is_cuda for module in moved for tensor in module.state_dict().values())
    double(model(x)).sum().backward()
    assert model[0].weight.grad.is_cuda
    torch.optim.AdamW(model.parameters()).step()
    saved = io.BytesIO()
    torch.save(x, saved)
    assert torch.load(io.BytesIO(saved.getvalue()), map_location="cuda").is_cuda


def test_device_queries(x):
    properties = torch.cuda.get_device_properties(x.device)
    assert torch.cuda.get_device_capability(x.device) == (properties.major, properties.minor)
    assert torch.cuda.get_device_name(0) == properties.name
    assert properties.multi_processor_count > 1
    assert torch.cuda.current_device() == 0
    assert torch.version.cuda
    if hasattr(torch, "accelerator"):
        assert torch.accelerator.current_accelerator().type == "cuda"
        torch.accelerator.synchronize()
    double(x)


def test_seeds_and_generators(x):
    def draw(**options):
        return torch.randn(4, device="cuda", **options).tolist()

    torch.cuda.manual_seed_all(1)
    state, first = torch.cuda.get_rng_state(), draw()
    assert draw() != first
    torch.cuda.set_rng_state(state)
    with torch.random.fork_rng(devices=[0]):
        assert draw() == first
    assert draw() == first
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert generator.device.type == "cuda"
    assert isinstance(torch.default_generator, torch.Generator)
    assert draw(generator=generator) == draw(generator=torch.Generator(device=x.device).manual_seed(1))
    double(x)


def test_streams_events_and_memory(x):
    stream, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.reset_peak_memory_stats()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        start.record()
        double(x).record_stream(stream)
        end.record()
    torch.cuda.synchronize()
    print(f"{start.elapsed_time(end)} ms, {torch.cuda.max_memory_allocated() / 2**20} MiB")
    assert isinstance(torch.cuda.current_stream(), torch.cuda.Stream)


def test_autocast_gives_cudas_dtypes(x):
    half, labels = x.half(), torch.zeros(8, dtype=torch.long, device="cuda")
    with torch.autocast("cuda", torch.float16):
        lowered = [x @ x.T, F.linear(x, x), torch.einsum("ab,cb->ac", x, x), F.conv1d(x[None], x[None])]
        lowered += [F.scaled_dot_product_attention(x[None], x[None], x[None]), F.silu(half), half.mean(), half * 2]
        lowered += [half.softmax(-1, dtype=torch.float16), half.sigmoid(), half.sqrt()]
        widened = [half.softmax(-1), F.log_softmax(half, -1), half.sum(), half.cumsum(0), half.exp(), half**2, 1 / half]
        widened += [F.layer_norm(half, [32]), F.cross_entropy(half, labels), F.normalize(half), half.norm(), x + half]
        widened += [half.square(), F.softplus(half), torch.addcmul(half, half, x), x.cpu() @ x.cpu().T]
        with torch.autocast("cuda", enabled=False):
            widened.append(x @ x.T)
        double(F.linear(x, x))
    assert [tensor.dtype for tensor in lowered] == [torch.float16] * len(lowered)
    assert [tensor.dtype for tensor in widened] == [torch.float32] * len(widened)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_custom_fwd_casts(x):
    class Cast(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float16)
        def forward(ctx, x):
            return launch(forward_kernel, x)

        @staticmethod
        @torch.cuda.amp.custom_bwd
        def backward(ctx, dy):
            return dy * torch.ones(1, device="cuda")

    with torch.cuda.amp.autocast():
        y = Cast.apply(x)
    assert y.dtype == torch.float16
    y.sum().backward()


def test_hooks_checkpoints_and_threads(x):
    seen = []
    x.register_hook(lambda gradient: seen.append(gradient.device))
    y = torch.utils.checkpoint.checkpoint(lambda x: double(x) * x.exp(), x, use_reentrant=False)
    torch.autograd.grad(y.sum(), x)
    thread = threading.Thread(target=lambda: seen.append(double(torch.ones(8, 32, device="cuda")).device))
    thread.start()
    thread.join()
    assert seen == [GPU, GPU]


@pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="needs torch 2.4")
def test_custom_operator(x):
    @torch.library.custom_op("little::double", mutates_args=(), device_types="cuda")
    def operator(x: torch.Tensor) -> torch.Tensor:
        return launch(forward_kernel, x)

    operator.register_kernel("cpu")(lambda x: x + 100)
    operator.register_autograd(lambda ctx, dy: torch.ops.little.double(dy))
    assert operator(torch.zeros(1)).item() == 100
    torch.testing.assert_close(operator(x), x * 2)
    operator(x).sum().backward()


def test_half_precision_that_a_cpu_lacks(x):
    half = x.detach().half()
    assert F.avg_pool3d(half.view(1, 4, 8, 8), 2).dtype == torch.float16
    if torch.__version__ >= (2, 8):
        assert torch.mm(half, half.T, out_dtype=torch.float32).dtype == torch.float32
    double(half)


def test_strided_tensors_keep_their_values():
    buffer = torch.ones(8, 64, device="cuda")
    forward_kernel[(1,)](buffer[0], buffer[1], 64, BLOCK=64)
    assert buffer[:3, 0].tolist() == [1, 2, 1]


def test_allocations_are_aligned_as_cudas():
    tensors = [torch.empty(size, device="cuda") for size in range(1, 40)]
    assert {tensor.data_ptr() % 512 for tensor in tensors} == {0}
    assert tensors[-1][3:].data_ptr() % 512 == 12
    double(tensors[0])

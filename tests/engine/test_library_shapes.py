"""Ways of using autograd that libraries have and training scripts seldom do, each in small."""

import textwrap

from engine.desk import HEAD, changed_lines, rules

NET = """
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
"""
TRAIN = """
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    loss_of(x).backward()
    optimizer.step()
"""
ADJOINT = """
def vjp(outputs, inputs, **settings):
    return torch.autograd.grad(outputs, inputs, **settings)[0]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        ctx.save_for_backward(y)
        return y.tanh().square()

    @staticmethod
    def backward(ctx, given):
        with torch.enable_grad():
            y = ctx.saved_tensors[0].detach().requires_grad_()
            value = y.tanh()
            first = vjp(value, y, grad_outputs=given * value.detach())
            return first + vjp(value, y, grad_outputs=given * value.detach())


def loss_of(x):
    return Square.apply(net(x)).mean()
"""


def fix(desk, *parts, **settings):
    return desk.lay(HEAD + "".join(map(textwrap.dedent, parts))).fix(**settings)


def added(report):
    assert report.status == "fixable", report.summary
    return [line[1:].strip() for line in changed_lines(report) if line.startswith("+")]


def test_two_derivatives_inside_a_custom_backward_share_a_graph(desk):
    (line,) = added(fix(desk, NET, ADJOINT, TRAIN))
    assert line == "first = vjp(value, y, grad_outputs=given * value.detach(), retain_graph=True)"
    assert desk.fix().findings == ()


def test_a_custom_forward_that_needs_to_record(desk):
    program = """
    class Slope(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            y = y.detach().requires_grad_()
            value = y.sin()
            ctx.save_for_backward(*torch.autograd.grad(value.sum(), y))
            return value.detach()

        @staticmethod
        def backward(ctx, given):
            return given * ctx.saved_tensors[0]


    def loss_of(x):
        return Slope.apply(net(x)).mean()
    """
    report = fix(desk, NET, program, TRAIN)
    assert added(report)[:2] == ["with torch.enable_grad():", "value = y.sin()"]
    assert report.findings[0].cause.source.strip() == "value = y.sin()"


def test_a_step_that_writes_in_many_places_is_unrecorded_but_for_its_closure(desk):
    program = """
    class Decay(torch.optim.Optimizer):
        def step(self, closure=None):
            if closure is not None:
                closure()
            for weight in self.param_groups[0]["params"]:
                weight.mul_(0.99)
                change = weight.grad.sign()
                weight.sub_(0.01 * change)


    optimizer = Decay(net.parameters(), {})


    def loss_of(x):
        return net(x).square().mean()
    """
    lines = added(fix(desk, NET, program, TRAIN))
    assert lines == ["@torch.no_grad()", "closure = closure and torch.enable_grad()(closure)"]


def test_a_gradient_that_is_differentiated_needs_a_graph(desk):
    program = """
    for x in torch.randn(4, 5, 3):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        slope = torch.cat([each.grad.flatten() for each in net.parameters()])
        optimizer.zero_grad()
        slope.square().sum().backward()
        optimizer.step()
    """
    assert added(fix(desk, NET, program)) == ["net(x).square().mean().backward(create_graph=True)"]


def test_a_second_name_that_is_read_too_is_not_meant_to_see_the_write(desk):
    program = """
    def loss_of(x):
        y = net(x)
        total = y.sum()
        power = y
        for _ in range(2):
            power *= y
            total = total + power.sum()
        return total
    """
    assert added(fix(desk, NET, program, TRAIN)) == ["power = power * y"]


def test_a_number_that_both_samples_and_trains_is_a_question(desk):
    program = """
    import numpy

    odds = nn.Parameter(torch.zeros(()))
    optimizer.add_param_group({"params": [odds]})


    def loss_of(x):
        chance = odds.sigmoid()
        return net(x).square().mean() * numpy.random.geometric(chance, 8).mean() / chance
    """
    report = fix(desk, NET, program, TRAIN)
    assert report.status == "unfixed"
    assert [each.diff.count("odds.sigmoid().detach()") for each in report.choices] == [0, 1]


def test_a_number_that_is_only_logged_is_no_constant_term(desk):
    program = """
    def noise(size):
        return 0.5 * size


    def loss_of(x):
        size, loss = net[0].weight.norm().item(), net(x).square().mean() + noise(1.0)
        print(size)
        return loss
    """
    assert fix(desk, NET, program, TRAIN).findings == ()
    dead = program.replace("print(size)", "loss = loss + size")
    assert rules(fix(desk, NET, dead, TRAIN)) == ["constant-loss-term"]


def test_torchscript_and_vmap_may_call_autograd(desk):
    program = """
    @torch.jit.script
    def slope(y, x):
        return torch.autograd.grad([y], [x], create_graph=True)[0]


    x = torch.randn(3, requires_grad=True)
    first = slope(x.pow(3).sum(), x)
    row = lambda v: torch.autograd.grad(first, x, v, retain_graph=True)[0]
    print(torch._vmap_internals._vmap(row)(torch.eye(3)), torch.vmap(row)(torch.eye(3)))
    """
    report = fix(desk, program)
    assert report.status == "healthy", report.summary


def test_a_hoisted_value_under_updates_by_hand(desk):
    program = """
    weight = torch.zeros(3, requires_grad=True)
    gate = weight.sigmoid()
    for x in torch.randn(6, 4, 3):
        (x * gate).square().sum().backward()
        with torch.no_grad():
            weight -= 0.1 * weight.grad
            weight.grad = None
    """
    assert added(fix(desk, program)) == ["gate = weight.sigmoid()"]


def test_an_optimizer_that_never_steps_although_its_weights_are_clamped(desk):
    program = """
    for x in torch.randn(6, 5, 3):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        for weight in net.parameters():
            weight.data.clamp_(-0.01, 0.01)
    """
    assert added(fix(desk, NET, program, unsafe_fixes=True)) == ["optimizer.step()"]


def test_a_view_cannot_be_detached_in_place(desk):
    program = """
    state = torch.zeros(5, 3)
    for x in torch.randn(4, 5, 3):
        optimizer.zero_grad()
        hidden = net[0](x + state)
        hidden.tanh().sum().backward()
        optimizer.step()
        state = hidden[:, :3]
        state.detach_()
    """
    assert added(fix(desk, NET, program)) == ["state = state.detach()"]


def test_a_list_of_outputs_that_numpy_adds_up_in_the_forward_pass(desk):
    program = """
    import numpy as np


    def loss_of(x):
        every = [net[0](x), net[0](-x).tanh()]
        return net[2](np.sum(every, 0)).square().mean()
    """
    assert added(fix(desk, NET, program, TRAIN)) == [
        "return net[2](torch.stack(every).sum(0)).square().mean()"
    ]


def test_factors_that_are_updated_in_turn_by_hand(desk):
    program = """
    left, right = (torch.rand(3, 3, requires_grad=True) for _ in range(2))
    for factor in (left, right) * 4:
        factor.grad = None
        (left @ right - 1).square().mean().backward()
        factor.data -= 0.1 * factor.grad
    """
    assert fix(desk, program).findings == ()
    assert rules(fix(desk, program.replace("factor.grad = None", "pass"))) == ["missing-zero-grad"]


def test_a_slice_of_a_second_name_for_the_input_is_a_question(desk):
    program = """
    def mix(x):
        result = x
        result[:, :2] = x[:, 2:] * 2
        return result


    def loss_of(x):
        hidden = net[1](net[0](x))
        return net[2](mix(hidden) + hidden).square().mean()
    """
    report = fix(desk, NET, program, TRAIN)
    assert (report.status, len(report.choices)) == ("unfixed", 2)
    assert "result = result.clone()" in report.choices[0].diff


def test_a_constant_loss_for_some_batches_is_a_question(desk):
    program = """
    for step, x in enumerate(torch.randn(6, 5, 3)):
        optimizer.zero_grad()
        loss = torch.tensor(0.0) if step == 2 else net(x).square().mean()
        loss.backward()
        optimizer.step()
    """
    (choice,) = fix(desk, NET, program).choices
    assert "+    if loss.requires_grad:" in choice.diff
    assert fix(desk, NET, program.replace("step == 2", "step >= 2")).choices == ()


def test_a_target_network_that_two_losses_share_is_detached(desk):
    program = """
    import copy

    target = copy.deepcopy(net)
    for x in torch.randn(4, 5, 3):
        goal = target(x).tanh()
        for scale in (1, 2):
            optimizer.zero_grad()
            (net(scale * x) - goal).square().mean().backward()
            optimizer.step()
    """
    (line,) = added(fix(desk, NET, program))
    assert line == "goal = target(x).tanh().detach()"


def test_derivatives_that_a_hook_takes_share_a_graph(desk):
    program = """
    def loss_of(x):
        start = net(x).detach().requires_grad_()
        again, out = start.tanh(), net(x)

        def solve(given):
            found = given
            for _ in range(3):
                found = torch.autograd.grad(again, start, found)[0] + given
            return found

        out.register_hook(solve)
        return out.square().mean()
    """
    assert added(fix(desk, NET, program, TRAIN)) == [
        "found = torch.autograd.grad(again, start, found, retain_graph=True)[0] + given"
    ]


def test_an_input_must_require_grad_before_the_output_is_computed(desk):
    program = """
    def slope(u, x):
        (found,) = torch.autograd.grad(u.sum(), x, create_graph=True, allow_unused=True)
        return torch.zeros_like(x) if found is None else found

    def loss_of(points):
        x = points.clone()
        u = net(x)
        return (slope(u, x) - u).square().mean()
    """
    assert added(fix(desk, NET, program, TRAIN)) == ["x = points.clone().requires_grad_()"]


def test_containers_of_the_scripts_own_classes_are_looked_into(desk):
    program = """
    import copy

    class Batch(dict):
        def __len__(self):
            return len(self["x"])

    class Pair(list):
        def __iter__(self):
            return iter([self[0], self[1]])

    target = copy.deepcopy(net)
    for x in torch.randn(4, 5, 3):
        batch = Batch(x=x)
        goal = target(batch["x"]).tanh()
        for each in Pair([x, 2 * x]):
            optimizer.zero_grad()
            (net(each) - goal).square().mean().backward()
            optimizer.step()
    """
    assert added(fix(desk, NET, program)) == ['goal = target(batch["x"]).tanh().detach()']


def test_a_weight_that_is_only_rescaled_does_not_reuse_its_gradient(desk):
    program = """
    import torch

    data = torch.rand(6, 5)
    left, right = torch.rand(6, 2, requires_grad=True), torch.rand(2, 5, requires_grad=True)
    for _ in range(5):
        left.grad = None
        (left @ right.detach() - data).square().mean().backward()
        left.data -= 0.1 * left.grad
        right.grad = None
        (left.detach() @ right - data).square().mean().backward()
        right.data -= 0.1 * right.grad
        left.data /= left.data.norm()
    """
    report = fix(desk, program)
    assert (report.status, report.findings) == ("healthy", ())


def test_a_write_to_a_view_that_was_made_the_leaf(desk):
    program = """
    class Tagged(torch.Tensor):
        pass

    weight = torch.randn(3).as_subclass(Tagged).requires_grad_()
    for x in torch.randn(6, 5, 3):
        (x @ weight).square().mean().backward()
        weight -= 0.1 * weight.grad
        weight.grad = None
    """
    report = fix(desk, program)
    assert added(report) == ["with torch.no_grad():", "weight -= 0.1 * weight.grad"]
    assert report.verification.evidence == "reference"


def test_a_tensor_that_is_rebuilt_from_its_own_list(desk):
    program = """
    def loss_of(x):
        errors = net(x).square().mean(1).tolist()
        return torch.tensor(errors).mean()
    """
    report = fix(desk, NET, program, TRAIN)
    assert added(report) == ["errors = net(x).square().mean(1)", "return errors.mean()"]


def test_a_write_by_set_is_seen(desk):
    program = """
    weight = torch.randn(3, requires_grad=True)
    for x in torch.randn(6, 5, 3):
        (x @ weight).square().mean().backward()
        weight.set_(weight.detach() - 0.1 * weight.grad)
        weight.grad = None
    """
    report = fix(desk, program)
    assert rules(report) == ["leaf-write"]
    assert added(report)[0] == "with torch.no_grad():"


def test_a_bare_switch_that_opens_a_function_becomes_its_decorator(desk):
    program = """
    def score(x):
        torch.set_grad_enabled(False)
        out = net(x)
        return out.abs().mean().item()

    for x in torch.randn(4, 5, 3):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
        print(score(x))
    """
    assert added(fix(desk, NET, program)) == ["@torch.no_grad()"]


def test_a_stored_tensor_that_later_lines_take_for_an_array(desk):
    program = """
    import numpy as np

    class Detector:
        def fit(self, batches):
            for x in batches:
                errors = net(x).square().mean(1)
                optimizer.zero_grad()
                errors.mean().backward()
                optimizer.step()
            self.scores = errors
            self.threshold = np.percentile(self.scores, 90)
            return (self.scores > self.threshold).astype(int)

    print(Detector().fit(torch.randn(4, 5, 3)).sum())
    """
    assert added(fix(desk, NET, program)) == ["self.scores = errors.detach().cpu().numpy()"]


def test_a_constant_slope_is_not_blamed_on_a_missing_setting(desk):
    program = """
    def loss_of(x):
        x.requires_grad_()
        slope = torch.autograd.grad((2 * x).sum(), x, create_graph=True)[0]
        curve = torch.autograd.grad(slope.sum(), x, create_graph=True)[0]
        return (net(x) - curve).square().mean()
    """
    (finding,) = fix(desk, NET, program, TRAIN).findings
    assert finding.cause.label == "is asked for a graph, and gives a constant"


def test_an_inner_derivative_needs_a_graph_whatever_its_caller_asks_for(desk):
    program = """
    def slope(y, x, create_graph=False):
        return torch.autograd.grad(y.sum(), x, create_graph=create_graph)[0]

    def curvature(y, x, create_graph=False):
        first = slope(y, x)
        return slope(first, x, create_graph=create_graph)

    def loss_of(x):
        x.requires_grad_()
        weight = curvature(net(x), x).abs().mean()
        return weight * net(x).square().mean()
    """
    assert added(fix(desk, NET, program, TRAIN)) == ["first = slope(y, x, create_graph=True)"]


def test_products_of_a_vector_and_a_jacobian_are_no_accumulated_loss(desk):
    program = """
    def product(slope, vector):
        optimizer.zero_grad()
        torch.autograd.backward(slope + 0.0, grad_tensors=vector)

    for x in torch.randn(4, 5, 3):
        loss = net(x).square().mean()
        (slope,) = torch.autograd.grad(loss, net[0].weight, create_graph=True)
        vector = slope.detach()
        for _ in range(3):
            product(slope, vector)
            vector = net[0].weight.grad.clone()
        optimizer.step()
    """
    report = fix(desk, NET, program)
    assert rules(report)[0] == "shared-graph"
    assert "retain_graph=True" in added(report)[0]


def test_a_solver_may_take_other_steps_once_its_derivative_is_real(desk):
    program = """
    solver = torch.optim.LBFGS(net.parameters(), max_iter=3)
    x = torch.randn(5, 3, requires_grad=True)

    def closure():
        solver.zero_grad()
        slope = torch.autograd.grad(net(x).sum(), x)[0]
        curve = torch.autograd.grad(slope.sum(), x, create_graph=True)[0]
        loss = (curve - 1).square().mean()
        loss.backward()
        return loss

    for attempt in range(12):
        solver.step(closure)
        if attempt and solver.state_dict()["state"][0]["n_iter"]:
            break
    """
    report = fix(desk, NET, program)
    assert added(report) == ["slope = torch.autograd.grad(net(x).sum(), x, create_graph=True)[0]"]


def test_a_copy_of_the_weights_behind_a_hoisted_value_is_cut_with_it(desk):
    program = """
    weight = net[0].weight
    anchor = weight.clone()
    importance = (anchor.square() + 1).sqrt()

    def loss_of(x):
        return net(x).square().mean() + (importance * (weight - anchor).square()).sum()
    """
    assert added(fix(desk, NET, program, TRAIN)) == ["anchor = weight.clone().detach()"]


def test_a_fresh_copy_of_the_weights_in_each_step_is_healthy(desk):
    program = """
    def loss_of(x):
        fast = net[0].weight.clone()
        return (x @ fast.T).square().mean() + net(x).square().mean()
    """
    report = fix(desk, NET, program, TRAIN)
    assert (report.status, report.findings) == ("healthy", ())


def test_a_graph_whose_saved_tensors_outlive_a_step_may_be_kept(desk):
    program = """
    log_weight = torch.zeros((), requires_grad=True)
    dual = torch.optim.SGD([log_weight], lr=0.1)

    def raise_the_weight(penalty):
        dual.zero_grad()
        (-penalty).backward()
        dual.step()

    def loss_of(x):
        out = net(x)
        penalty = log_weight.exp() * (out.abs().mean() - 0.1)
        raise_the_weight(penalty)
        return (out - 1).square().mean() + penalty
    """
    report = fix(desk, NET, program, TRAIN)
    assert any("(-penalty).backward(retain_graph=True)" in choice.diff for choice in report.choices)
    assert "retain_graph" not in report.diff


def test_state_that_torchscript_makes_is_started_by_a_method_that_copies_its_first_value(desk):
    program = """
    import copy

    compiled = torch.jit.CompilationUnit("def charge(v, x):\\n  return (0.5 * v + x).tanh()\\n")

    class Neuron(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = {"v": torch.zeros(())}
            self.memories = {}
            self.rest()

        def rest(self):
            for name in self.first:
                self.memories[name] = copy.deepcopy(self.first[name])

        def forward(self, x):
            self.memories["v"] = compiled.charge(self.memories["v"], x)
            return self.memories["v"]

    neuron = Neuron()
    for x in torch.utils.data.DataLoader(torch.randn(20, 3), batch_size=5, shuffle=True):
        optimizer.zero_grad()
        rate = sum(neuron(net(x)) for _ in range(3))
        rate.square().mean().backward()
        optimizer.step()
    """
    report = fix(desk, NET, program)
    assert rules(report) == ["carried-state"]
    assert added(report) == ["neuron.rest()"]


def test_a_derivative_far_below_the_value_that_it_needs_recorded(desk):
    filler = "".join(f"            unused_{n} = given + {n}\n" for n in range(45))
    program = f"""
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            ctx.save_for_backward(y)
            return y.sin()

        @staticmethod
        def backward(ctx, given):
            y = ctx.saved_tensors[0].detach().requires_grad_()
            value = y.sin()
{filler}            return torch.autograd.grad(value, y, given)

    def loss_of(x):
        return Sine.apply(net(x)).mean()
    """
    lines = added(fix(desk, NET, program, TRAIN))
    assert lines[0] == "with torch.enable_grad():"
    assert lines[-1] == "value = y.sin()"


def test_an_optimizer_that_differentiates_the_gradient_inside_its_step(desk):
    program = """
    class Newton(torch.optim.Optimizer):
        def __init__(self, weights):
            super().__init__(weights, {})

        @torch.no_grad()
        def step(self):
            weights = self.param_groups[0]["params"]
            slopes = [weight.grad for weight in weights]
            curves = torch.autograd.grad(slopes, weights, list(map(torch.ones_like, slopes)))
            for weight, slope, curve in zip(weights, slopes, curves):
                weight -= 0.1 * slope / (curve.abs() + 1)

    optimizer = Newton(net.parameters())

    def loss_of(x):
        return (net(x) - 1).square().mean()
    """
    assert added(fix(desk, NET, program, TRAIN)) == ["loss_of(x).backward(create_graph=True)"]


def test_an_advantage_that_the_first_of_two_losses_reads_is_asked_about(desk):
    program = """
    critic = nn.Linear(3, 1)
    optimizer.add_param_group({"params": critic.parameters()})
    for x in torch.randn(4, 5, 3):
        advantage = x[:, :1] - critic(x)
        optimizer.zero_grad()
        (nn.functional.logsigmoid(net(x)) * advantage).mean().backward()
        advantage.square().mean().backward()
        optimizer.step()
    """
    report = fix(desk, NET, program)
    assert (report.status, report.diff) == ("unfixed", "")
    assert "* advantage.detach())" in report.choices[0].diff


def test_a_masked_loss_is_not_averaged_unasked(desk):
    program = """
    def loss_of(x):
        return net(x).square() * (x[:, :1] > x[:, :1].median())

    for x in torch.randn(4, 5, 3):
        optimizer.zero_grad()
        loss = loss_of(x)
        loss.backward()
        optimizer.step()
    """
    report = fix(desk, NET, program)
    assert (report.status, report.diff) == ("unfixed", "")
    assert any("count_nonzero" in choice.diff for choice in report.choices)

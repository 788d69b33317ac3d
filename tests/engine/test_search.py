"""What the search writes, asks and says, on programs in which more than one edit runs."""

import textwrap

from engine.desk import HEAD, changed_lines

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


def fix(desk, *parts, **modules):
    return desk.lay(HEAD + "".join(map(textwrap.dedent, parts)), **modules).fix()


def added(report):
    assert report.status == "fixable", report.summary
    return [line[1:].strip() for line in changed_lines(report) if line.startswith("+")]


def offered(report):
    assert report.status == "unfixed", report.summary
    assert report.question
    return [choice.diff for choice in report.choices]


def test_a_derivative_is_followed_through_many_others_to_its_loss(desk):
    program = """
    def loss_of(x):
        x.requires_grad_()
        slope = torch.autograd.grad(net(x).sum(), x, create_graph=True)[0]
        total = 0
        for column in (0, 1, 2) * 4:
            total = total + torch.autograd.grad(slope[:, column].sum(), x)[0][:, column]
        return (total + slope[:, 0]).square().mean()
    """
    assert "create_graph=True" in added(fix(desk, NET, program, TRAIN))[0]


def test_a_script_that_looks_for_a_derivatives_graph_gets_a_question(desk):
    program = """
    def loss_of(x):
        u = net(x.requires_grad_())
        slope = torch.autograd.grad(u.sum(), x)[0]
        if slope.grad_fn is None:
            return u.square().mean()
        return (u + torch.autograd.grad(slope.sum(), x, create_graph=True)[0]).square().mean()
    """
    first, second = offered(fix(desk, NET, program, TRAIN))
    assert "create_graph=True" in first
    assert "retain_graph=True" in second


def test_a_setting_that_is_handed_down_by_position_is_set_there(desk):
    program = """
    def slope_of(u, x, create_graph):
        return torch.autograd.grad(u.sum(), x, create_graph=create_graph)[0]

    def loss_of(x):
        u = net(x.requires_grad_())
        return (u + slope_of(u, x, False)).square().mean()
    """
    expected = "return (u + slope_of(u, x, True)).square().mean()"
    assert added(fix(desk, NET, program, TRAIN)) == [expected]


def test_inputs_in_a_list_that_refuses_to_be_a_boolean(desk):
    program = """
    class Tensors(list):
        def __bool__(self):
            raise RuntimeError("ambiguous")

    def loss_of(x):
        u = net(x.requires_grad_())
        return (u + torch.autograd.grad(u.sum(), Tensors([x]))[0]).square().mean()
    """
    (line,) = added(fix(desk, NET, program, TRAIN))
    assert "create_graph=True" in line


def test_a_flag_inside_a_custom_backward_that_may_want_a_leaf_is_a_question(desk):
    program = """
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            ctx.save_for_backward(y)
            return y.sin().tanh()

        @staticmethod
        def backward(ctx, given):
            with torch.enable_grad():
                y = ctx.saved_tensors[0].detach().requires_grad_()
                middle = y.sin()
                stop = middle.clone()
                stop.requires_grad = True
                both = stop.tanh() + y * 0
                early, late = torch.autograd.grad(both, (y, stop), given, retain_graph=True)
                return early + torch.autograd.grad(middle, y, late)[0]

    def loss_of(x):
        return Twice.apply(net(x)).mean()
    """
    as_a_leaf, as_it_is = offered(fix(desk, NET, program, TRAIN))
    assert "+            stop = middle.clone().detach()" in as_a_leaf
    assert "-            stop.requires_grad = True" in as_it_is


def test_an_optimizer_that_clears_its_own_gradients_updates_without_recording(desk):
    program = """
    class Plain(torch.optim.Optimizer):
        def step(self, closure):
            closure().backward()
            for weight in self.param_groups[0]["params"]:
                weight.copy_(weight - 0.1 * weight.grad)
                weight.grad.zero_()

    net = nn.Linear(3, 1)
    optimizer = Plain(net.parameters(), {})
    for x in torch.randn(4, 5, 3):
        optimizer.step(lambda: net(x).square().mean())
    """
    assert added(fix(desk, program))[0] == "with torch.no_grad():"


def test_torch_is_imported_into_a_file_that_only_imports_from_it(desk):
    helper = """
    from torch import nn

    def shrink(net: nn.Module):
        for weight in net.parameters():
            weight.mul_(0.9)
    """
    program = """
    from helper import shrink

    def loss_of(x):
        shrink(net)
        return net(x).square().mean()
    """
    assert "import torch" in added(fix(desk, NET, program, TRAIN, helper=helper))


def test_an_update_after_the_pass_keeps_its_own_graph(desk):
    program = """
    rate = torch.tensor(0.1, requires_grad=True)
    optimizer = torch.optim.SGD([rate], lr=0.01)
    weight = torch.ones(3, requires_grad=True)
    for x in torch.randn(6, 5, 3):
        optimizer.zero_grad()
        weight.retain_grad()
        (x @ weight).square().mean().backward()
        optimizer.step()
        weight = weight - rate.exp() * 0.1 * weight.grad.clone()
    """
    report = fix(desk, program)
    diffs = [report.diff, *(choice.diff for choice in report.choices)]
    assert any("weight = weight.detach() - rate.exp()" in diff for diff in diffs), report.summary


def test_the_same_line_in_code_that_did_not_run_is_named(desk):
    program = """
    def block(x):
        y = net(x).sigmoid()
        y += 1
        return y

    def spare(x):
        y = net(x).sigmoid()
        y += 1
        return y

    def loss_of(x):
        return block(x).mean()
    """
    report = fix(desk, NET, program, TRAIN)
    assert added(report) == ["y = y + 1"]
    line = (desk.folder / "train.py").read_text().splitlines().index("def spare(x):") + 3
    assert (
        f"The same line stands at train.py:{line}, which did not run." in report.findings[0].notes
    )


def test_each_choice_says_how_it_differs_from_the_first(desk):
    program = """
    rnn, hidden = nn.GRU(3, 4), None
    optimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)
    for _ in range(6):
        optimizer.zero_grad()
        out, hidden = rnn(torch.randn(5, 2, 3), hidden)
        out.square().mean().backward()
        optimizer.step()
    """
    first, second = fix(desk, program).choices[:2]
    assert first.differences == ()
    assert second.differences[0].startswith("against choice 1, it changes the gradients of `rnn.")
    assert second.differences[1].startswith("its loss at step 2 is ")


def test_a_cache_that_a_function_returns_early_from_is_not_filled(desk):
    program = """
    cache = {}

    def scale(key):
        if key in cache:
            return cache[key]
        value = net[0].weight.exp().mean()
        cache[key] = value
        return value

    def loss_of(x):
        return (net[2](x.new_ones(4)) * scale(len(x))).square().mean()
    """
    assert changed_lines(fix(desk, NET, program, TRAIN)) == ["-    cache[key] = value"]


def test_the_probe_leaves_views_alone_that_an_optimizer_takes_without_recording(desk):
    program = """
    class Flat(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self, closure):
            with torch.enable_grad():
                closure()
            for weight in self.param_groups[0]["params"]:
                flat = weight.view(-1)
                torch._foreach_add_([flat], [weight.grad.view(-1)], alpha=-0.1)
                flat.mul_(0.99)
            self.zero_grad()

    net = nn.Linear(3, 1)
    optimizer = Flat(net.parameters(), {})
    for x in torch.randn(4, 5, 3):
        optimizer.step(lambda: net(x).square().mean().backward())
    """
    assert fix(desk, program).status == "healthy"

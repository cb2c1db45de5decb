"""Against libmodbus, which shares no code with us."""

import math
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from coolward.drivers.link import LinkError
from coolward.site.protocols.modbus import Register
from tests.drivers.test_modbus import holding, in_loop, opened


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not (shutil.which("cc") and shutil.which("socat") and Path("/usr/include/modbus").exists()):
        pytest.skip("needs a C compiler, libmodbus-dev and socat")
    built = tmp_path_factory.mktemp("libmodbus") / "server"
    subprocess.run(["cc", Path(__file__).parents[1] / "peers/modbus/server.c", "-lmodbus", "-o", built], check=True)
    return built


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


@pytest.fixture(params=["tcp", "rtu", "rtu+tcp"])
def url(request, program, tmp_path):
    with ExitStack() as stack:
        if request.param == "tcp":
            yield f"modbus+tcp://127.0.0.1:{int(stack.enter_context(running(program, 'tcp')).readline())}/7"
            return
        ours = f"pty,rawer,link={tmp_path}/ours" if request.param == "rtu" else "tcp-listen:0,bind=127.0.0.1"
        log = stack.enter_context(running("socat", "-d", "-d", f"pty,rawer,link={tmp_path}/theirs", ours))
        ready = next(line for line in log if "starting data transfer" in line or "listening on" in line)
        assert stack.enter_context(running(program, "rtu", tmp_path / "theirs")).readline() == "0\n"
        yield f"modbus+{request.param}://{f'{tmp_path}/ours' if request.param == 'rtu' else ready.split()[-1]}/7"


@in_loop
async def test_every_area_is_read_and_an_unmapped_register_costs_only_itself(url):
    expected = (
        {f"coil:{n}": n % 3 == 0 for n in range(3, 150)}
        | {f"discrete:{n}": n % 2 == 0 for n in range(11)}
        | {f"input:5.{bit}": 1005 >> bit & 1 for bit in range(16)}
        | {f"holding:{n}": n for n in range(200)}
        | {"holding:200": math.nan, "input:6": 1006}
    )
    polled = [Register(address=at, type="uint16" if at[0] in "hi" and "." not in at else "bool") for at in expected]
    async with opened(url, 5, polled) as link:
        for _ in range(2):
            np.testing.assert_array_equal((await link.poll()).raw, [*expected.values()])


@in_loop
async def test_coils_and_registers_are_written(url):
    async with opened(url) as link:
        await link.write(Register(address="coil:0"), 0, read_back=True)
        await link.write(Register(address="coil:1"), 1, read_back=True)
        await link.write(holding(2, "int16"), -2, read_back=True)
        await link.write(holding(4, "float32"), 21.5, read_back=True)
        assert [await link.read(holding(n)) for n in (2, 4, 5)] == [0xFFFE, 0x41AC, 0]
        with pytest.raises(LinkError, match="illegal address"):
            await link.write(holding(200), 1, read_back=False)


@in_loop
async def test_explain_gives_the_answer_of_the_device(url):
    async with opened(url) as link:
        assert await link.explain(holding(1)) is None
        for _ in range(3):
            assert "coil:200: illegal address (code 2)" in await link.explain(Register(address="coil:200"))
        await link.write(holding(0), 0x7FC0, read_back=False)
        assert "answered nan" in await link.explain(holding(0, "float32"))

"""The service, with fake agents."""

import asyncio
import json
import logging
import shutil

import aiohttp
import pytest

from hooks.credentials import CredentialFiles
from hooks.power.limiter import Limiter
from tests.hooks.power.support import OFF, ON, PASSWORD, config, fake_agent, is_running, loaded, request, runs, served
from tests.hooks.support import eventually, python

# It leaves a child, as fence_ipmilan does with ipmitool.
HANG = 'sleep 100 & echo $$ $! >"$0.tmp"; mv "$0.tmp" "$0.pids"; wait'


async def pids_of(agent):
    file = agent.with_name(f"{agent.name}.pids")
    await eventually(file.exists)
    return [int(each) for each in file.read_text().split()]


@pytest.mark.parametrize(
    ("action", "script", "power"),
    [
        ("status", ON, "on"),
        ("status", OFF, "off"),
        ("status", f"head -c 1000000 /dev/zero >&2; {OFF}", "off"),
        ("status", "echo 'Parse error' >&2; exit 2", "unknown"),
        ("status", "echo 'Status: OFF'", "unknown"),
        ("status", "echo 'Status: OFF'; exit 1", "unknown"),
        ("status", "echo 'Status: OFF' >&2; exit 2", "unknown"),
        ("status", "echo 'Status: OFFLINE'; exit 2", "unknown"),
        ("status", f"{ON}; {OFF}", "unknown"),
        ("status", "echo 'Status: OFF'; kill -INT $$", "unknown"),
        ("status", "echo 'Success: Already OFF'", "unknown"),
        ("status", "true", "unknown"),
        ("off", "echo 'Success: Powered OFF'", "off"),
        ("off", "echo 'Success: Already OFF'", "off"),
        ("off", "true", "unknown"),
        ("off", "echo 'Success: Powered OFF'; exit 1", "unknown"),
    ],
)
async def test_an_answer_needs_both_the_agents_words_and_its_exit_status(folder, action, script, power):
    agent = fake_agent(folder, script)
    async with served(loaded(folder, config())) as client:
        answer = await client.ask(request(action=action))
    assert (answer.power, answer.node) == (power, "n1")
    [lines] = runs(agent)
    assert lines[0] == lines[-1] == f"action={action}"


async def test_each_request_runs_its_own_nodes_agent_afresh(folder):
    agent = fake_agent(folder, f'if [ "$ip" = 127.0.0.2 ]; then {OFF}; fi; {ON}')
    async with served(loaded(folder, config(2))) as client:
        answers = await asyncio.gather(*(client.ask(request(name)) for name in ("n1", "n2", "n1")))
    assert [answer.power for answer in answers] == ["on", "off", "on"]
    assert len(runs(agent)) == 3


@pytest.mark.parametrize("action", ["status", "off"])
@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"name": "n2", "provider_id": "metal://1"}, "does not list this node"),
        ({"provider_id": "metal://2"}, "providerID"),
        ({}, "providerID"),
        ({"provider_id": "metal://1", "seconds": -0.001}, "notAfter has passed"),
    ],
)
async def test_no_agent_runs_for_a_wrong_or_late_request(folder, action, asked, reason):
    agent = fake_agent(folder, OFF)
    async with served(loaded(folder, config(node="providerID: 'metal://1'"))) as client:
        answer = await client.ask(request(action=action, **asked))
        assert (answer.power, runs(agent)) == ("unknown", [])
        assert reason in answer.reason
        assert (await client.ask(request(provider_id="metal://1"))).power == "off"


async def test_an_off_that_is_still_queued_at_not_after_never_starts(folder):
    agent = fake_agent(folder, f'until [ -e "$0.go" ]; do sleep 0.02; done; {ON}')
    async with served(loaded(folder, config())) as client:
        first = asyncio.create_task(client.ask(request()))
        await eventually(lambda: runs(agent))
        assert "nothing was started" in (await client.ask(request(action="off", seconds=0.3))).reason
        (folder / "fence_redfish.go").touch()
        await first
        await client.ask(request())
    assert [lines[-1] for lines in runs(agent)] == ["action=status"] * 2


@pytest.mark.parametrize(
    ("asked", "timeout", "limit"), [({"action": "off", "seconds": 5}, 60, "notAfter"), ({}, 5, "5s")]
)
async def test_a_slow_agent_is_killed_with_its_children(folder, asked, timeout, limit):
    agent = fake_agent(folder, HANG)
    async with served(loaded(folder, config()), timeout=timeout) as client:
        answer = await asyncio.wait_for(client.ask(request(**asked)), 20)
        assert not any(map(is_running, await pids_of(agent)))
    assert answer.power == "unknown"
    assert f"killed, since it had not answered when {limit} passed" in answer.reason


async def test_a_status_that_started_in_time_may_finish(folder):
    fake_agent(folder, f"sleep 5.2; {OFF}")
    async with served(loaded(folder, config())) as client:
        assert (await client.ask(request(seconds=5))).power == "off"


async def test_an_agent_is_killed_when_its_caller_hangs_up(folder):
    agent = fake_agent(folder, HANG)
    async with served(loaded(folder, config())) as client:
        call = asyncio.create_task(client.ask(request(action="off")))
        pids = await pids_of(agent)
        assert all(map(is_running, pids))
        call.cancel()
        await eventually(lambda: not any(map(is_running, pids)), 20)


async def test_a_child_does_not_outlive_an_agent_that_answered(folder):
    agent = fake_agent(folder, HANG.replace("wait", ON))
    async with served(loaded(folder, config())) as client:
        assert (await client.ask(request())).power == "on"
        assert not any(map(is_running, await pids_of(agent)))


def test_as_a_containers_first_process_the_service_leaves_no_zombie(folder):
    agent = fake_agent(folder, HANG.replace("wait", ON))
    code = f"""if True:
        import asyncio, ctypes, os, psutil
        from hooks.power import process
        process._REAP_SECONDS = 30
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: inherit orphans, as process 1 does.
        print(asyncio.run(process.run({str(agent)!r}, b"", os.environ)).stdout, psutil.Process().children())
    """
    assert python(code).stdout.split() == ["Status:", "ON", "[]"]


async def test_hung_bmcs_do_not_keep_another_node_waiting(folder):
    agent = fake_agent(folder, f'[ "$ip" = 127.0.0.3 ] || exec sleep 100; {OFF}')
    async with served(loaded(folder, config(3)), limiter=Limiter(2, slow_seconds=0.2)) as client:
        hung = [asyncio.create_task(client.ask(request(name))) for name in ("n1", "n2")]
        await eventually(lambda: len(runs(agent)) == 2)
        assert (await client.ask(request("n3", seconds=20))).power == "off"
        [displaced], [waiting] = await asyncio.wait(hung, return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
    assert "make room" in displaced.result().reason


async def test_a_password_reaches_only_the_agents_standard_input(folder, caplog):
    script = 'echo "$@" >"$0.seen"; env >>"$0.seen"; echo "$input"; echo "Connection refused: $input" >&2; exit 1'
    agent = fake_agent(folder, script)
    caplog.set_level(logging.DEBUG)
    async with served(loaded(folder, config())) as client:
        answer = await client.ask(request())
    assert f"password={PASSWORD}" in runs(agent)[0]
    assert answer.reason == "fence_redfish gave no answer (exit status 1): the device refused the connection"
    assert answer.reason in caplog.text
    assert PASSWORD not in caplog.text + (folder / "fence_redfish.seen").read_text()


async def test_a_password_file_is_read_at_each_use_and_checked_again(folder):
    agent, file = fake_agent(folder), folder / "password"
    file.write_bytes(b"\xef\xbb\xbfold\r\n")
    async with served(loaded(folder, config(node="parameterFiles: {password: password}"))) as client:
        await client.ask(request())
        file.write_text("new")
        await client.ask(request())
        file.write_text("new\naction=reboot\n")
        assert (await client.ask(request())).reason == "the file of password must hold one line of text"
        file.unlink()
        assert "cannot read the file of password" in (await client.ask(request())).reason
    assert [line for lines in runs(agent) for line in lines if "password" in line] == ["password=old", "password=new"]


async def test_an_agent_that_has_gone_is_an_unknown(folder):
    agent = fake_agent(folder)
    async with served(loaded(folder, config())) as client:
        shutil.move(agent, folder / "elsewhere")
        assert "cannot be started" in (await client.ask(request())).reason


async def test_the_log_has_every_off_and_each_change_of_status_as_plain_text(folder, caplog):
    fake_agent(folder, f"case $input in *action=off) echo 'Success: Powered OFF';; *) {ON};; esac")
    caplog.set_level(logging.INFO, "hooks.power")
    async with served(loaded(folder, config())) as client:
        for action in ("status", "status", "off", "off", "status"):
            await client.ask(request(action=action))
        await client.ask(request("a\nb"))
    unlisted = "status a\\nb: unknown: the power service's file does not list this node"
    assert caplog.messages == ["status n1: on", "off n1: off", "off n1: off", "status n1: on", unlisted]


@pytest.mark.parametrize(
    ("change", "headers", "status"),
    [
        ({}, {}, 200),
        ({}, {"Authorization": "Bearer wrong"}, 401),
        ({}, {"Origin": "https://page.invalid"}, 403),
        ({"action": "on"}, {}, 400),
        ({"action": "reboot"}, {}, 400),
        ({"action": None}, {}, 400),
        ({"notAfter": None}, {}, 400),
        ({"notAfter": "2999-01-01T00:00:00"}, {}, 400),
        ({"kind": "EvictionReview"}, {}, 400),
        ({"padding": "x" * 20_000}, {}, 413),
    ],
)
async def test_only_a_valid_and_authorised_request_runs_an_agent(folder, change, headers, status):
    agent = fake_agent(folder)
    (folder / "token").write_text("abc\n")
    body = {key: value for key, value in (request(action="off").model_dump(mode="json") | change).items() if value}
    async with (
        served(loaded(folder, config()), files=CredentialFiles(token=folder / "token")) as client,
        aiohttp.ClientSession(headers={"Authorization": "Bearer abc"} | headers) as session,
        session.post(client.url, data=json.dumps(body)) as response,
    ):
        assert response.status == status
    assert len(runs(agent)) == (status == 200)

import asyncio
import contextlib
import sys
import threading

import pytest

from hooks import HookError, approve, errors, veto
from hooks.plugin import MAX_HUNG_CALLS_PER_POD, PluginHook
from hooks.workers import MAX_THREADS
from tests.hooks.support import DATABASE, WEB, changed, eventually, python

either_kind = pytest.mark.parametrize("define", ["def", "async def"])


def plugin(target, timeout=20):
    return contextlib.aclosing(PluginHook(target, timeout=timeout))


async def attempt(hook, review):
    try:
        return await hook.review(review)
    except HookError:
        return None


@either_kind
async def test_a_function_in_the_current_directory_answers_from_another_thread(write_plugin, define):
    target = write_plugin(f"{define} review(r): return veto(r.pod.name, retry_after_seconds=threading.get_native_id())")
    async with plugin(target) as hook:
        answer = await hook.review(DATABASE)
    assert (answer.decision, answer.reason) == ("veto", "db-0")
    assert answer.retry_after_seconds != threading.get_native_id()


async def test_an_async_function_behind_a_plain_decorator_is_awaited(write_plugin):
    async with plugin(write_plugin("async def inner(r): return veto()\nreview = lambda r: inner(r)")) as hook:
        assert await hook.review(WEB) == veto()


async def test_plain_functions_run_side_by_side(write_plugin):
    target = write_plugin("both = threading.Barrier(2)\ndef review(r): both.wait(10); return approve()")
    async with plugin(target) as hook:
        assert await asyncio.gather(hook.review(WEB), hook.review(DATABASE)) == [approve()] * 2


async def test_async_calls_share_one_loop_even_after_a_timeout(write_plugin):
    target = write_plugin("""
        loops = set()
        async def review(r):
            loops.add(asyncio.get_running_loop())
            try:
                await asyncio.sleep(999 if r.group else 0)
            except asyncio.CancelledError:
                release.set()
                raise
            return approve()
    """)
    async with plugin(target, timeout=3) as hook:
        await eventually(lambda: attempt(hook, WEB))
        with pytest.raises(HookError, match="did not answer"):
            await hook.review(DATABASE)
        await eventually(sys.modules["my_plugin"].release.is_set)
        await eventually(lambda: attempt(hook, WEB))
    assert len(sys.modules["my_plugin"].loops) == 1


@either_kind
@pytest.mark.parametrize(
    "error",
    ["ValueError", "SystemExit", "KeyboardInterrupt", "asyncio.CancelledError", "TimeoutError", "StopIteration"],
)
async def test_raising_is_a_failure_whose_message_goes_only_to_the_log(write_plugin, define, error, caplog):
    target = write_plugin(f"{define} review(r):\n  if r.group: raise {error}('private')\n  return approve()")
    async with plugin(target) as hook:
        for _ in range(2):
            with pytest.raises(HookError, match=r"^the plugin raised \w+$"):
                await hook.review(DATABASE)
        assert await hook.review(WEB) == approve()
    assert len(caplog.records) == 1
    assert "private" in caplog.text


async def test_a_task_that_exits_does_not_end_the_loop(write_plugin):
    target = write_plugin("""
        async def leave(): sys.exit(1)
        async def review(r): return await asyncio.create_task(leave()) if r.group else approve()
    """)
    async with plugin(target) as hook:
        with pytest.raises(HookError, match="raised SystemExit"):
            await hook.review(DATABASE)
        assert await hook.review(WEB) == approve()


@either_kind
@pytest.mark.parametrize("value", ["None", "True", "'approve'", "{'decision': 'approve'}", "approve"])
async def test_returning_anything_but_an_answer_is_a_failure(write_plugin, define, value):
    async with plugin(write_plugin(f"{define} review(r): return {value}")) as hook:
        with pytest.raises(HookError, match="the plugin returned"):
            await hook.review(WEB)


@either_kind
async def test_a_call_that_blocks_for_ever_fails_and_other_pods_get_their_answers(write_plugin, define):
    target = write_plugin(f"{define} review(r):\n  if r.group: release.wait()\n  return veto(r.pod.name)")

    async def reach():
        with contextlib.suppress(errors.NotReached):  # On a busy machine, the call may not begin in time.
            return await hook.review(DATABASE)

    async with plugin(target, timeout=0.2) as hook:
        with pytest.raises(HookError, match=r"did not answer within 0\.2s"):
            await eventually(reach)
        assert await eventually(lambda: attempt(hook, WEB)) == veto(WEB.pod.name)


HANGS = "calls = []\ndef review(r): calls.append(r.pod.uid); release.wait(); return approve()"


async def test_retries_for_one_pod_hold_only_a_few_threads(write_plugin):
    async with plugin(write_plugin(HANGS), timeout=0.01) as hook:
        assert [await attempt(hook, DATABASE) for _ in range(20)] == [None] * 20
        with pytest.raises(errors.NotReached):
            await hook.review(DATABASE)
        module = sys.modules["my_plugin"]
        await eventually(lambda: len(module.calls) == MAX_HUNG_CALLS_PER_POD)
        module.release.set()
        assert await eventually(lambda: attempt(hook, DATABASE)) == approve()


async def test_hung_calls_are_bounded_and_the_plugin_recovers_when_they_return(write_plugin):
    async with plugin(write_plugin(HANGS), timeout=0.1) as hook:
        await asyncio.gather(*(attempt(hook, changed(WEB, pod={"uid": str(n)})) for n in range(MAX_THREADS + 20)))
        with pytest.raises(errors.NotReached, match="have not returned"):
            await hook.review(WEB)
        module = sys.modules["my_plugin"]
        await eventually(lambda: len(module.calls) == MAX_THREADS)
        module.release.set()
        assert await eventually(lambda: attempt(hook, WEB)) == approve()


def test_hung_calls_do_not_keep_the_process_alive(write_plugin):
    write_plugin("""
        hanging = threading.Semaphore(0)
        def plain(r): hanging.release(); release.wait()
        async def blocking(r): plain(r)
        async def threaded(r): await asyncio.to_thread(plain, r)
    """)
    result = python("""if True:
        import asyncio, datetime, my_plugin
        from hooks.plugin import PluginHook
        from hooks.samples import sample_reviews
        review = sample_reviews(datetime.datetime.now(datetime.UTC))["local storage"]
        async def main():
            for name in ("plain", "blocking", "threaded"):
                hook = PluginHook(f"my_plugin:{name}", timeout=999)
                call = asyncio.create_task(hook.review(review))
                await asyncio.to_thread(my_plugin.hanging.acquire)
                call.cancel()
                await hook.aclose()
        asyncio.run(main())
    """)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("target", ["my_plugin.py:review", "./my_plugin.py:review", " my_plugin:review\n"])
async def test_a_target_may_be_typed_as_a_file_name(write_plugin, target):
    write_plugin("def review(r): return approve()")
    async with plugin(target) as hook:
        assert await hook.review(WEB) == approve()


@pytest.mark.usefixtures("write_plugin")
@pytest.mark.parametrize("name", ["policy.py", "hooks.py", "my-hook.v2.py", "hook"])
async def test_a_mounted_file_of_any_name_is_loaded_once_and_finds_its_neighbours(tmp_path, name):
    folder, neighbour = tmp_path / "mounted", f"neighbour_{len(name)}"
    folder.mkdir()
    (folder / f"{neighbour}.py").write_text("loads = []")
    (folder / name).write_text(
        f"from hooks import veto\nfrom {neighbour} import loads\nloads.append(1)\nreview = lambda r: veto(len(loads))"
    )
    for _ in range(2):
        async with plugin(f"{folder / name}:review") as hook:
            assert await hook.review(WEB) == veto("1")


async def test_a_target_may_be_a_method(write_plugin):
    write_plugin("class Policy:\n  async def review(self, r): return veto('no')\npolicy = Policy()")
    async with plugin("my_plugin:policy.review") as hook:
        assert await hook.review(WEB) == veto("no")


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("my_plugin", "", "module:function"),
        ("folder/my_plugin.py:review", "", "is not a file"),
        ("./my_plugin.py:review", "import absent", "fails on import.*No module named 'absent'"),
        ("absent.inner:review", "", "was not found"),
        ("my_plugin:review", "", "no function 'review'"),
        ("my_plugin:review", "review = 1", "no function 'review'"),
        ("my_plugin:review", "def review(): ...", "one argument"),
        ("my_plugin:review", "import absent", "fails on import.*No module named 'absent'"),
        ("my_plugin:review", "def review(", "fails on import.*SyntaxError.*line 4"),
        ("my_plugin:review", "sys.exit(3)", "fails on import.*SystemExit"),
    ],
)
def test_an_unusable_plugin_is_refused_with_its_cause(write_plugin, target, source, cause):
    write_plugin(source)
    with pytest.raises(HookError, match=cause):
        PluginHook(target, timeout=1)


async def test_a_call_behind_a_blocked_loop_never_reached_the_plugin(write_plugin):
    target = write_plugin("async def review(r): release.wait()")
    async with plugin(target, timeout=4) as hook:
        blocking, behind = await asyncio.gather(hook.review(DATABASE), hook.review(WEB), return_exceptions=True)
    assert (type(blocking), type(behind)) == (HookError, errors.NotReached)


async def test_a_server_need_not_wait_for_the_timeout_to_say_that_a_call_never_began(write_plugin):
    target = write_plugin("async def review(r): release.wait(); return veto()")
    async with contextlib.aclosing(PluginHook(target, timeout=999, start_timeout=4)) as hook, asyncio.timeout(60):
        blocking = asyncio.create_task(hook.review(DATABASE))
        await asyncio.sleep(0)
        with pytest.raises(errors.NotReached):
            await hook.review(WEB)
        sys.modules["my_plugin"].release.set()
        assert await blocking == veto()

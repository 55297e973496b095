from support import run_python


def test_greenlets_wait_without_blocking_each_other_and_do_not_ride_on_a_probe():
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, tripword

        limits = tripword.Limits(max_requests=1, max_pending_requests=9, pending_timeout="1h")
        nap = tripword.Breaker("queued", limits=limits)(gevent.sleep)
        gevent.joinall([gevent.spawn(nap, 0.001) for _ in range(5)], raise_error=True)

        clock = tripword.ManualClock()
        breaker = tripword.Breaker("probed", consecutive_failures=1, probes=1, clock=clock)
        breaker.acquire().failure()
        clock.advance(5)

        @breaker
        def probe():
            print(gevent.spawn(breaker.try_acquire).get(), breaker.call(int, "7"))

        probe()
    """
    assert run_python(source).stdout == "None 7\n"


def test_a_greenlet_that_is_killed_inside_a_listener_ends():
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, tripword

        breaker = tripword.Breaker("b")
        breaker.on_transition(lambda event: gevent.sleep(3600))
        worker = gevent.spawn(lambda: (breaker.force_open(), print("survived")))
        gevent.sleep(0)
        worker.kill()
        print(breaker.state)
    """
    assert run_python(source).stdout == "forced_open\n"


def test_greenlets_that_fail_side_by_side_each_count_once():
    source = """
        import contextlib, gevent, tripword

        breaker = tripword.Breaker("b", consecutive_failures=999)

        @breaker
        def fail():
            gevent.sleep(0)
            raise OSError

        def ask():
            for call in fail, breaker(fail):
                with contextlib.suppress(OSError):
                    call()

        gevent.joinall([gevent.spawn(ask) for _ in range(20)], raise_error=True)
        print(breaker.snapshot().failures)
    """
    assert run_python(source).stdout == "40\n"

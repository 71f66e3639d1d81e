from unittest import mock

from headrace.agent.link.outbox import Outbox
from headrace.agent.link.spool import Spool, begin_spool
from headrace.model.orders import Started


def test_what_is_committed_after_a_rewind_is_not_sent_again(tmp_path):
    begin_spool(str(tmp_path), "one")
    outbox = Outbox(spool := Spool(str(tmp_path), "one"))
    outbox.add(Started(1, 1, 0.0))
    with mock.patch.object(spool, "append_to_file", return_value=False):  # the disk is full
        outbox.write()
    assert outbox.next_message().first == 1
    outbox.rewind(0)
    outbox.acknowledge(1)
    assert outbox.next_message() is None
    spool.discard()

"""The scrubbers give the same bytes under every split, and never let a secret's start through."""

import base64
import gzip
import json
import zlib
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gatekeeper.exchange.codings import GrpcMessages, Inflating, WebSocketFrames
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Scrubber, SecretMatcher, spellings
from gatekeeper.limits import MIB, Limits

SECRET = b"made-up/7Qw3+Zr9Lk2Xv8Bn4Tc6=Hy1Jd5"
MATCHER = SecretMatcher((SECRET,))
STARS = b"*" * len(SECRET)

secrets = st.text(st.characters(min_codepoint=32, max_codepoint=0x2FF), min_size=12, max_size=90)
filler = st.one_of(st.binary(max_size=30), st.just(SECRET[:20]), st.just(SECRET[9:]))
texts = st.lists(st.one_of(filler, st.just(SECRET)), max_size=6).map(b"".join)


def split(data, draw):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=12)))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


def through(scrubber, pieces):
    return b"".join(scrubber.feed(piece, False) for piece in pieces) + scrubber.feed(b"", True)


@given(texts, st.data())
def test_every_split_gives_what_a_plain_replace_gives(text, data):
    assert through(Scrubber(MATCHER), split(text, data.draw)) == text.replace(SECRET, STARS)


def test_every_single_cut_and_one_byte_at_a_time():
    text = b'{"key":"' + SECRET + SECRET + b'"} and ' + SECRET
    splits = [[text[:at], text[at:]] for at in range(len(text))] + [[bytes([b]) for b in text]]
    for pieces in splits:
        assert through(Scrubber(MATCHER), pieces) == text.replace(SECRET, STARS)


@given(secrets, st.binary(max_size=5), st.data())
def test_each_spelling_of_any_secret_is_masked(secret, user, data):
    assume(secret.strip("*") == secret)
    raw = secret.encode()
    spelt = [raw, quote(secret, safe="").encode(), quote_plus(secret).encode()]
    spelt += [json.dumps(secret)[1:-1].encode()]
    for text in spelt:
        out = through(Scrubber(SecretMatcher((raw,))), split(b"<" + text + b">", data.draw))
        assert out[1:-1] == b"*" * len(text)
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        text = encode(user + raw + b"!")
        out = through(Scrubber(SecretMatcher((raw,))), split(text, data.draw))
        assert out.count(b"*") >= len(raw) * 4 // 3 - 2


@given(st.data())
def test_secrets_that_overlap_are_both_masked(data):
    matcher = SecretMatcher((b"abcdefgh1234", b"abcdefgh1234WXYZ", b"WXYZ5678ijkl"))
    pieces = split(b" abcdefgh1234WXYZ5678ijkl ", data.draw)
    assert through(Scrubber(matcher), pieces) == b" " + b"*" * 24 + b" "


@given(st.integers(1, len(SECRET) - 1))
def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one(size):
    right, wrong = (Scrubber(MATCHER).feed(b"x " + g, False) for g in (SECRET[:size], b"Z" * size))
    assert right == wrong == b"x "


def test_a_line_is_never_delayed_and_a_long_run_is_not_held_whole():
    for matcher in (MATCHER, SecretMatcher((b"two words, and\na second line",))):
        assert Scrubber(matcher).feed(b"data: abc\n\n", False) == b"data: abc\n\n"
        assert len(Scrubber(matcher).feed(b"a" * 10_000, False)) > 9_800


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


@given(texts, st.sampled_from([gzip.compress, zlib.compress, raw_deflate]), st.data())
def test_a_compressed_body_passes_whole_or_is_cut_before_the_secret(text, compress, data):
    wire = compress(text)
    scrubber, out = Inflating(MATCHER, Limits()), b""
    if SECRET not in text:
        assert through(scrubber, split(wire, data.draw)) == wire
        return
    with pytest.raises(Refusal, match="secret_in_response"):
        for piece in split(wire, data.draw):
            out += scrubber.feed(piece, False)
    readable = zlib.decompressobj(-15 if compress is raw_deflate else 47).decompress(out)
    assert len(readable) <= text.index(SECRET)


def test_a_secret_across_gzip_members_is_found():
    wire = gzip.compress(b"a " + SECRET[:9]) + gzip.compress(SECRET[9:])
    with pytest.raises(Refusal, match="secret_in_response"):
        Inflating(MATCHER, Limits()).feed(wire, True)


def test_a_bomb_is_refused_and_an_ordinary_ratio_is_not():
    limits = Limits(inflate_bytes=MIB)
    with pytest.raises(Refusal, match="inflate_limit"):
        Inflating(MATCHER, limits).feed(gzip.compress(bytes(8 * MIB)), True)
    wire = gzip.compress(b"".join(b"line %d\n" % number for number in range(400_000)), 1)
    assert Inflating(MATCHER, limits).feed(wire, True) == wire


def frame(first, payload):
    size = len(payload)
    return bytes([first]) + (bytes([size]) if size < 126 else b"~" + size.to_bytes(2)) + payload


@given(texts, st.data())
def test_a_fragmented_websocket_message_is_masked_around_control_frames(text, data):
    sizes = list(map(len, split(text, data.draw)))

    def wire(message, ping):
        out = b""
        for number, size in enumerate(sizes):
            first = (0x80 if number == len(sizes) - 1 else 0) | (0 if number else 2)
            out += frame(first, message[:size]) + frame(0x89, ping)
            message = message[size:]
        return out

    scrubber = WebSocketFrames(MATCHER)
    out = b"".join(scrubber.feed(piece, False) for piece in split(wire(text, SECRET), data.draw))
    assert out == wire(text.replace(SECRET, STARS), STARS)


@given(st.lists(texts, max_size=4), st.data())
def test_a_grpc_message_is_masked_and_leaves_as_soon_as_it_is_whole(messages, data):
    scrubber = GrpcMessages(MATCHER)
    for text in messages:
        header = b"\0" + len(text).to_bytes(4)
        out = b"".join(scrubber.feed(piece, False) for piece in split(header + text, data.draw))
        assert out == header + text.replace(SECRET, STARS)


@pytest.mark.parametrize(
    ("kind", "wire"), [(WebSocketFrames, frame(0xC1, b"x")), (GrpcMessages, b"\1\0\0\0\1x")]
)
def test_a_compressed_message_is_refused(kind, wire):
    with pytest.raises(Refusal, match="unreadable_response"):
        kind(MATCHER).feed(wire, False)


@given(
    st.lists(st.binary(min_size=1, max_size=80), min_size=1, max_size=8),
    st.sampled_from([0, 5000]),
    st.data(),
)
def test_the_search_for_many_spellings_finds_what_a_naive_one_does(values, padding, data):
    wanted = sorted({text for value in values for text in spellings(value)})
    pieces = st.sampled_from(wanted)
    text = b"".join(data.draw(st.lists(pieces | pieces.map(lambda each: each[1:]), max_size=6)))
    places = [(start, each) for each in wanted for start in range(len(text))]
    naive = {(start, start + len(each)) for start, each in places if text.startswith(each, start)}
    found = SecretMatcher(tuple(values)).find(text + b"\n" * padding)
    assert set(found) == naive


def test_a_very_long_secret_is_found_among_a_thousand():
    long = b"eyJ" + b"0123456789abcdef" * 4000 + b"end"
    matcher = SecretMatcher((long, *(b"made-up-key-%04d" % number for number in range(1000))))
    scrubbed = Scrubber(matcher).feed(b"<%b> made-up-key-0999 made-up-key-1000" % long, True)
    assert scrubbed == b"<%b> %b made-up-key-1000" % (b"*" * len(long), b"*" * 16)

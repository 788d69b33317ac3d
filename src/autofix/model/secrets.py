"""Tell what is plainly a secret in a command or a text, and put stars in its place.

One star stands for each character, so that columns stay right. The service masks text that a job
may have forged, so every repeat in these patterns is bounded or possessive.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Literal
from urllib.parse import quote, unquote

Span = tuple[int, int]
#: What a name says of its value: `api_key` is "certain", `token` is "likely", `key` is "possible".
Likelihood = Literal["certain", "likely", "possible", "no"]

_MOST_KNOWN = 300

# Words in names.
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "apikey", "apitoken", "authtoken")
_SECRET_AFTER_A_SERVICE = {"key", "token", "pass", "pwd", "auth", "pat"}
_SERVICES = set(
    "access account admin anthropic api app auth aws azure bearer bot clearml client comet db "
    "encryption gh github gitlab hf hub huggingface kaggle license mlflow mysql neptune oauth "
    "openai private redis refresh secret signing slack smtp subscription tracking wandb".split()
)
#: What stands before `token` or `key` in ordinary models, as in `pad_token` and `cache_key`.
_VOCABULARY = set(
    "audio bos cache class cls commit context current decoder end eod eos eot first hash "
    "idempotency image img initializer instance label last mask masked max mean new next oov pad "
    "padding per placeholder prefix prev public sentinel sep separator sort sos special start "
    "stop target unk unknown video".split()
)
#: What may follow a secret's name, as in `API_KEY_PROD`.
_VARIANTS = {"dev", "prod", "staging", "read", "write"}
_NO_VALUE = set("true false none null yes no on off password secret token".split())

# Places in a text. `value` is what may be secret. A notebook's JSON escapes its quotes.
_NAME = r"(?<![\w-])(?P<name>[\w-]{1,80}+)"
_QUOTE = r"""\\?["']"""
_STRING = (
    r"""[rRbBuUfF]{0,2}\\?(?P<quote>["'])(?:\\?(?P=quote)\\?(?P=quote))?(?![\s,)\]+%])"""
    r"(?P<value>(?:(?!\\?(?P=quote))[^\r\n]){1,4000}+)"
)
_BARE = r"""(?P<value>[^\s"'`\\,;&()\[\]{}<>]{1,4000}+)"""
_NAMED_STRINGS = [
    # token="...", "api_key": "...", os.environ["X_API_KEY"] = "...", password: str = "..."
    rf"{_NAME}(?:{_QUOTE}\]?)?[ \t]{{0,40}}(?::[\w \[\]|]{{1,40}}+=|[=:])[ \t]{{0,40}}{_STRING}",
    # os.getenv("HF_TOKEN", "..."), os.environ.get("HF_TOKEN") or "..."
    rf"(?:env|environ\.\w{{1,12}})\(\s{{0,80}}{_QUOTE}{_NAME}{_QUOTE}(?:,|\) or)"
    rf"\s{{0,80}}(?:default=)?{_STRING}",
    # --token "...", ["--token", "..."]
    rf"(?=--){_NAME}(?:{_QUOTE},\s{{0,80}}| ){_STRING}",
    # add_argument("--api-key", type=str, default="...")
    rf"(?=--){_NAME}{_QUOTE},[^()]{{0,200}}?\bdefault ?= ?{_STRING}",
]
#: WANDB_API_KEY=..., --token ..., `api_key: ...` in YAML, `%env HF_TOKEN ...`
_NAMED_WORD = re.compile(rf"{_NAME}(?P<sign>=| = |: | )")
_WORD = re.compile(_BARE)
_QUERY = re.compile(rf"[?&]{_NAME}={_BARE}")
_SIGNED = re.compile(r"(?i)key|sig|.*signature")
_PLACES: list[tuple[str, Likelihood]] = [
    (rf"\blogin\((?:[^()]{{0,200}}?\bkey ?= ?|\s{{0,80}}(?=\S{{12}})){_STRING}", "certain"),
    (rf"(?:\bauth ?= ?|BasicAuth|\blogin)\([^(),]{{1,80}},\s{{0,80}}{_STRING}", "certain"),
    (rf"\bwandb login (?:--relogin )?(?=\S{{12}}){_BARE}", "likely"),
    (rf"\bBearer {_BARE}", "likely"),
    (rf"(?i:authorization)\W{{1,8}}f?\W?(?:Basic|[Tt]oken) {_BARE}", "likely"),
    (r"""://[^\s/:@"']{0,200}+:(?P<value>[^\s/"']{1,1000})@""", "certain"),
    (r"""://(?P<value>[^\s/:@"']{16,1000}+):?(?:x-oauth-basic)?@""", "likely"),
    (r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<value>[\w/-]{20,}+)", "likely"),
]
_STRING_PATTERNS = [re.compile(pattern) for pattern in _NAMED_STRINGS]
_PLACE_PATTERNS = [(re.compile(pattern), likelihood) for pattern, likelihood in _PLACES]
#: Tokens that their issuers made recognisable.
_SHAPES = re.compile(
    r"(?<![\w-])(?:(?:hf|api_org|gh[pousr]|gsk|r8|npm|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,}+"
    r"|(?:github_pat_|wandb_v1_|glpat-|pypi-AgE|xox[abprs]-|ya29\.|AIza)[\w-]{20,}+"
    r"|sk-(?:(?:proj|ant|or|svcacct)-|(?=[A-Za-z0-9]{20}))[\w-]{20,}+"
    r"|A[KS]IA[A-Z0-9]{16}\b|dapi[0-9a-f]{32}"
    r"|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}+)"
)
_PRIVATE_KEY = re.compile(
    r"""-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"""
    r"""(?P<body>(?:(?:Proc-Type|DEK-Info): [\w,-]++|[A-Za-z0-9+/=\s"'\\,])++)(?P<end>-----END)?"""
)
_BASE64 = re.compile(r"\\++[rn]|(?P<value>[A-Za-z0-9+/=]{2,}+)")

# Values.
_STAND_IN = re.compile(r"\*+|[<\[].*[>\]]|\$[({A-Za-z_][\w(){}]*|.*\{[^{}]*\}.*|%\S*s|%\w+%|\.+")
_FILE = re.compile(r"(?:~|\.\.?|[A-Za-z]:)[/\\].*|/[a-z]+(?:/.*)?|.*\.(?:py|json|txt|ya?ml|pem)")
_DOTTED_NAME = re.compile(r"[A-Za-z_][\w.]*:?")


class Secrets:
    """The secrets of one run. One that is told in any place is masked wherever it is echoed."""

    def __init__(
        self,
        command: Sequence[str] = (),
        texts: Iterable[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._given = dict.fromkeys(_in_command(command))
        found = [value for name, value in (environment or {}).items() if _is_secret(name, value)]
        for text in (*command, *texts):
            found += [text[start:end] for start, end in _spans(text)]
        # With `password="postgres"`, the word is more likely to be meant than echoed.
        distinct = [value for value in found if len(value) >= 6 and not _is_plain_word(value)]
        known = [*(value for value in self._given if len(value) >= 4), *distinct]
        self._echoes = {
            spelling
            for value in islice(dict.fromkeys(known), _MOST_KNOWN)
            for spelling in (value, unquote(value), quote(value, safe="", errors="replace"))
        }

    def spans(self, text: str) -> list[Span]:
        spans = list(_spans(text))
        for value in self._echoes:
            if value in text:
                # A short one may be a part of some other word.
                edges = (r"(?<![^\W_])", r"(?![^\W_])") if len(value) < 12 else ("", "")
                spans += [echo.span() for echo in re.finditer(re.escape(value).join(edges), text)]
        return spans

    def mask(self, text: str) -> str:
        return starred(text, self.spans(text))

    def mask_word(self, word: str) -> str:
        """A word of the command, where even the shortest secret is known by its place."""
        name, sign, value = word.partition("=")
        if word in self._given:
            return "*" * len(word)
        return name + sign + "*" * len(value) if value in self._given else self.mask(word)


def mask_secrets(text: str, command: Sequence[str] = ()) -> str:
    """The text with stars for what is plainly a secret, and for any secret of the command."""
    secrets = Secrets(command, [text])
    masked_command = shlex.join(map(secrets.mask_word, command))
    return secrets.mask(text.replace(shlex.join(command), masked_command))


def starred(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            start = max(start, done)
            pieces += [text[done:start], re.sub(r"[^\r\n]", "*", text[start:end])]
            done = end
    return "".join(pieces) + text[done:]


def _in_command(words: Sequence[str]) -> Iterator[str]:
    for word, following in pairwise([*words, ""]):
        name, sign, value = word.partition("=")
        if not sign and word.startswith("-") and not following.startswith("-"):
            value = following
        # No word of a command is prose or code, so `--token` needs no more proof.
        if re.fullmatch(r"[\w.+-]{1,80}", name):
            is_token = name.strip("-+").lower() == "token"
            if _fits("certain" if is_token else _likelihood(name), value):
                yield value


def _spans(text: str) -> Iterator[Span]:
    yield from (found.span() for found in _SHAPES.finditer(text))
    for pattern in _STRING_PATTERNS:
        for found in _overlapping(pattern, text):
            if _is_secret(found["name"], found["value"]) and not found["value"].startswith("-"):
                yield found.span("value")
    yield from _named_words(text)
    for found in _QUERY.finditer(text):
        likelihood = "likely" if _SIGNED.fullmatch(found["name"]) else _likelihood(found["name"])
        if _fits(likelihood, found["value"]):
            yield found.span("value")
    for pattern, likelihood in _PLACE_PATTERNS:
        for found in pattern.finditer(text):
            if _fits(likelihood, found["value"]):
                yield found.span("value")
    for key in _PRIVATE_KEY.finditer(text):
        for piece in _BASE64.finditer(text, *key.span("body")):
            # With no last line, short words may be the code that follows the key.
            if piece["value"] and (key["end"] or len(piece["value"]) >= 20):
                yield piece.span()


def _named_words(text: str) -> Iterator[Span]:
    position = 0
    while named := _NAMED_WORD.search(text, position):
        position = named.end()
        if named["sign"] == " " and not _takes_next_word(named):
            continue
        likelihood = _likelihood(named["name"])
        if likelihood != "no" and (word := _WORD.match(text, position)):
            position = word.end()
            if _fits(likelihood, word[0]) and not _is_code_or_prose(named, word):
                yield word.span()


def _takes_next_word(named: re.Match[str]) -> bool:
    is_set_by_magic = named.string.endswith(("%env ", "%set_env "), 0, named.start())
    return is_set_by_magic or named["name"].startswith("--")


def _overlapping(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Also the matches inside a string, as in `command = "train --token '...'"`."""
    position = 0
    while found := pattern.search(text, position):
        yield found
        position = found.end("name")


def _is_secret(name: str, value: str) -> bool:
    return _fits(_likelihood(name), value)


def _likelihood(name: str) -> Likelihood:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if words and words[-1] in _VARIANTS:
        words.pop()
    before, last = ["", "", *words][-2:]
    if last.endswith(_SECRET_ENDINGS) or (last in _SECRET_AFTER_A_SERVICE and before in _SERVICES):
        return "certain"
    if before in _VOCABULARY:
        return "no"
    if last in ("token", "credential", "credentials"):
        return "likely"
    return "possible" if last in ("key", "auth", "pwd") else "no"


def _fits(likelihood: Likelihood, value: str) -> bool:
    """The less that its name says, the more a value must look like a secret."""
    if likelihood == "no" or not value or value.lower() in _NO_VALUE or value in _VOCABULARY:
        return False
    if _STAND_IN.fullmatch(value) or _FILE.fullmatch(value):
        return False
    if likelihood == "certain":
        return len(value) >= 6 or not value.isdigit()
    if not value.isascii() or " " in value:
        return False
    if likelihood == "likely":
        return len(value) >= (6 if re.search(r"\d", value) else 8) and not _is_plain_word(value)
    return any(map(_looks_random, re.findall(r"[A-Za-z0-9]{20,}", value)))


def _is_code_or_prose(named: re.Match[str], word: re.Match[str]) -> bool:
    """True for `token=args.token`, `password = getpass()` and "pass --token to log in"."""
    name, sign, value = named["name"], named["sign"], word[0]
    if word.string.startswith(("(", "["), word.end()) or value[0] in "-=*":
        return True
    if re.fullmatch(r"[A-Z_]+", value):  # A constant, or `--token TOKEN` in a usage line.
        return True
    if _takes_next_word(named):
        return sign != "=" and _is_plain_word(value.rstrip(".:"))
    if name.isupper() and sign == "=":
        return bool(re.match(r"(args|cfg|config|self|settings)\.", value)) or value == name.lower()
    if _DOTTED_NAME.fullmatch(value):
        return not _looks_random(value)
    # What is left of Python is arithmetic, as in `token = ids.size-1`, and numbers.
    return not _looks_random(value) and not re.fullmatch(r"\w+(-\w+){2,}", value)


def _is_plain_word(value: str) -> bool:
    return value.isalpha() and value.islower() and len(value) < 11


def _looks_random(value: str) -> bool:
    """Whether letters and digits take turns more often than in a name such as `resnet50_v2`."""
    return len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", value)) >= 3

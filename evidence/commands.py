"""What a shell command does, as far as its text tells. Doubt counts as printing content."""

import re
from collections.abc import Iterator

_HEREDOC = re.compile(r"""(?<!<)<<(?!<)-?[ \t]*\\?['"]?([A-Za-z_][\w.-]*+)|(@['"])[ \t\r]*$""")
_QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+\""""
_WORD = rf"(?:{_QUOTED}|\\.|[^\s;|&()<>`])++"
_TOKEN = re.compile(rf"#[^\n]*+|\d?>&\d|[\d&]?>>?|<+|\|\||\|&|&&|[;|&()`\n]|{_WORD}", re.DOTALL)
_WRITTEN_TEXT = re.compile(
    rf"\b(echo|printf)(?:[ \t]++(?!\d>){_WORD})++"
    r"(?P<into>(?=(?:[ \t]*+\|[^|;&>\n]{1,200}+(?<!\d)){0,4}[ \t]*+"
    r"(?:1?>>?+(?![ \t]*+(?:&|/dev/))|\|[ \t]*+(?:sudo )?tee\b)))?"
    rf"|<<<[ \t]*+(?!\[omitted text\]){_WORD}",
    re.DOTALL,
)
_SCRIPT = re.compile(
    rf"(\b(?:python[\d.]*|node|ruby|perl|php|deno|bun)\b[^\n]{{0,80}}?\s-[cepr]\s++)({_WORD})",
    re.DOTALL,
)
_WRITING_CALL = re.compile(
    r"(?<!stdout)(?<!stderr)\.write\(|\b(?:write_text|write_bytes|writelines"
    r"|(?:write|append)File\w*|file_put_contents)\("
)
# With one argument, that is the file.
_SET_CONTENT = re.compile(
    rf"\b((?:Set|Add)-Content )(?!\[omitted text\]){_WORD}(?:[ \t]++{_WORD})++"
    rf"|(?<!\\)(?:{_QUOTED})(?=[ \t]*+\|[ \t]*+(?:(?:Set|Add)-Content|Out-File)\b)",
    re.DOTALL | re.IGNORECASE,
)
_PATCH = re.compile(r"\*\*\* Begin Patch.*?(?:\*\*\* End Patch|\Z)", re.DOTALL)
_ASSIGNMENT = re.compile(r"\w+=")
_SEPARATORS = frozenset(("|", "|&", "||", "&&", ";", "&", "(", ")", "`", "\n"))


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


# After a pipe, these print only what the command before them did.
_FILTERS = _names(
    "awk base64 bat cat column cut egrep fgrep grep head hexdump jq less more nl od rg sed sort"
    " strings tac tail tr uniq wc xxd yq select-string"
)
_PRINTERS = _FILTERS | _names(
    "ack ag cmp comm curl dd declare diff dir fd find http https journalctl links ls lynx man nc"
    " pdftotext printenv tree type w3m wget xh zcat zgrep"
    " gc gci get-childitem get-content invoke-restmethod invoke-webrequest irm iwr"
)
_PRINTING_VERBS = {
    "git": _names("blame cat-file diff grep log ls-files show status"),
    "gh": _names("api diff list search view"),
    "glab": _names("api diff list view"),
    "docker": _names("config inspect logs"),
    "kubectl": _names("describe get logs"),
    "npm": _names("info view"),
}
# These run the command that follows them.
_LAUNCHERS = _names(
    "! { bash busybox cmd command dash do docker elif else env eval exec if kubectl nice nohup"
    " podman powershell pwsh sh ssh sudo then time timeout until watch while xargs zsh"
)
# Names of files are no reason to withhold the error of a command beside them.
_LISTING = re.compile(r"(?:ls|tree|wc|git status)(?: |$)")
_INLINE_READ = re.compile(
    r"\b(?:python[\d.]*|node|ruby|perl|php|deno|bun)\b[^\n]{0,80}?(?:\s-[cepr]\s|<<)"
)
_READING_CALL = re.compile(
    r"\b(?:open|urlopen|fetch|read_text|read_bytes|readFile\w*|File\.read|file_get_contents"
    r"|(?:requests|httpx|https?)\.get)\("
)
_MAX_NESTING = 4


def without_content(command: str) -> str:
    """Less the text that it feeds to a program or writes into a file."""

    def omit(found: re.Match[str]) -> str:
        if found[1] and found["into"] is None:
            return found[0]
        return f"{found[1] or '<<<'} [omitted text]"

    def omit_script(found: re.Match[str]) -> str:
        return f"{found[1]}[omitted text]" if _WRITING_CALL.search(found[2]) else found[0]

    command = _PATCH.sub("[omitted text]", _without_heredocs(command))
    command = _SET_CONTENT.sub(r"\1[omitted text]", _SCRIPT.sub(omit_script, command))
    return _WRITTEN_TEXT.sub(omit, command)


def _without_heredocs(command: str) -> str:
    kept: list[str] = []
    ends: list[str] = []
    for line in command.split("\n"):
        if not ends:
            ends = [word or mark[::-1] for word, mark in _HEREDOC.findall(line)]
            kept += [line, "[omitted text]"] if ends else [line]
        elif line.strip() == ends[0] or (ends[0].endswith("@") and line.startswith(ends[0])):
            kept.append(line)
            del ends[0]
    return "\n".join(kept)


def prints_content(command: str) -> bool:
    """Whether any part of it prints a file, a page or the like, which its output may then hold."""
    if "apply_patch" in command:  # It quotes the lines that it could not find.
        return True
    if _INLINE_READ.search(command) and _READING_CALL.search(command):
        return True
    parts = (part for part in _parts(command) if not _LISTING.match(" ".join(part[0][:2])))
    return any(_prints(words, piped, 0) for words, piped in parts) or only_reads(command)


def only_reads(command: str) -> bool:
    """Whether it does nothing but look at something."""
    parts = [words for words, _ in _parts(command) if words[0] not in ("cd", "echo", "pwd")]
    return all(_prints(words, False, 0) for words in parts)


def _parts(command: str) -> Iterator[tuple[list[str], bool]]:
    """The words of each simple command, and whether a pipe feeds it."""
    words: list[str] = []
    piped = False
    text = _without_heredocs(command).replace("\\\n", " ")
    for token in [*_TOKEN.findall(text), ";"]:
        if token in _SEPARATORS:
            if words:
                yield words, piped
            words, piped = [], token in ("|", "|&")
        elif not token.startswith("#") and (words or not _ASSIGNMENT.match(token)):
            words.append(token)


def _prints(words: list[str], piped: bool, depth: int) -> bool:
    program, arguments = _program(words[0]), words[1:]
    if program == "sed" and any(each.startswith(("-i", "--in-place")) for each in arguments):
        return False
    if program in _FILTERS and (piped or (">" in arguments and "<<" in arguments)):
        return program == "cat" and piped and any(each[0] != "-" for each in arguments)
    if program in ("echo", "printf"):  # Plain text is in the command already.
        return any(re.search(r"\$[\w({]|\$$|`", each) for each in arguments)
    if program in ("env", "set", "export") and arguments in ([], ["-p"]):
        return True
    if program in _PRINTERS or not _PRINTING_VERBS.get(program, frozenset()).isdisjoint(arguments):
        return True
    if program not in _LAUNCHERS:
        return False
    if depth == _MAX_NESTING:
        return True
    for at, word in enumerate(arguments[:16]):  # Its own options come first.
        if word[0] in "'\"" and word[-1] == word[0]:
            if any(_prints(inner, fed, depth + 1) for inner, fed in _parts(word[1:-1])):
                return True
        elif _prints(arguments[at:], piped and program != "xargs", depth + 1):
            return True
        elif _program(word) in _LAUNCHERS:  # It has looked at the rest.
            break
    return False


def _program(word: str) -> str:
    return re.split(r"[/\\]", word.strip("'\""))[-1].lower().removesuffix(".exe")

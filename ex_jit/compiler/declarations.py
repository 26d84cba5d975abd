"""Guesses from source text which kernels and variables it defines.

The compiler has the last word: a wrong or missing guess costs one more pass and nothing else. Only the
names of parameters and of templates rest on the text alone.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ex_jit.compiler.lexer import without_comments
from ex_jit.compiler.names import blank_template_arguments, split_list

_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_KERNEL_MACRO = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t].*__global__[^;{\n]*$", re.MULTILINE)
_MAY_DECLARE_VARIABLE = re.compile(r"__constant__|__managed__|__device__[^(;{]{0,200}+(?:[;{]|(?<=__)\()")
_MEMORY_SPACE = re.compile(r"\b__(?:device|constant)__\b")
_NOT_A_VARIABLE = re.compile(
    r"\b(?:template|extern(?!\s*\")|typedef|using|operator|__shared__|__managed__|constexpr)\b"
)
_ATTRIBUTE = re.compile(
    r"\b(?:__launch_bounds__|__cluster_dims__|__maxnreg__|__attribute__|__align__|alignas|noexcept|decltype)"
    r"\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\[\[.*?\]\]"
)
_CALL = re.compile(r"((?:\w+::)*\w+)\s*(<[^()]*>\s*)?\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*+)\)")
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}
_QUALIFIERS = re.compile(r"\b(?:const|volatile|struct|enum|typename|__restrict(?:__)?|__grid_constant__)\b")


class Function(NamedTuple):
    name: str
    parameter_names: tuple[str, ...]
    is_template: bool


class Declarations:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.code = {name: without_comments(text, lambda _: b'""') for name, text in files.items()}
        self.functions: list[Function] = []
        self.variables: list[str] = []
        self.namespaces = {""}
        marked = [code for code in self.code.values() if "__global__" in code]
        markers = ["__global__", *(name for code in marked for name in _KERNEL_MACRO.findall(code))]
        self._kernel_marker = re.compile(rf"\b(?:{'|'.join(markers)})\b")
        for code in self.code.values():
            if any(marker in code for marker in markers) or _MAY_DECLARE_VARIABLE.search(code):
                for scope, statement, has_body in _statements(_DIRECTIVE.sub("", code)):
                    self._add(scope, statement, has_body)

    @property
    def kernels(self) -> list[str]:
        """Those that are not templates."""
        names = [function.name for function in self.functions if not function.is_template]
        return list(dict.fromkeys(names))

    @property
    def templates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(function.name for function in self.functions if function.is_template))

    def parameter_names(self, kernel: str, count: int) -> tuple[str, ...]:
        """Empty names unless the text leaves no doubt."""
        name, is_template = re.split(r"[<(]", kernel)[0].strip(" :"), "<" in kernel.partition("(")[0]
        candidates = [
            function.parameter_names
            for function in self.functions
            if (function.name, function.is_template, len(function.parameter_names))
            == (name, is_template, count)
        ]
        choices = [{names[index] for names in candidates} for index in range(count)]
        return tuple(choice.pop() if len(choice) == 1 else "" for choice in choices)

    def may_make_variable(self, name: str) -> bool:
        """Whether a macro may have made this variable, as opposed to its being a plain C++ constant."""
        constant = re.compile(rf"\bconst(?:expr)?\b[^;(){{}}]*\b{name}\s*(?:\[[^;=]*)?[={{]")
        return not any(name in code and constant.search(code) for code in self.code.values())

    def _add(self, scope: str, statement: str, has_body: bool) -> None:
        self.namespaces.add(scope)
        if marker := self._kernel_marker.search(statement):
            calls = _CALL.findall(_ATTRIBUTE.sub(" ", statement[marker.end() :]))
            if has_body and calls and not calls[-1][1]:
                name, _, parameters = calls[-1]
                names = tuple(_declared_name(item) for item in split_list(parameters) if item != "void")
                is_template = bool(
                    re.search(r"\btemplate\b", statement) or re.search(r"\bauto\b", parameters)
                )
                self.functions.append(Function(scope + name, names, is_template))
        elif _MEMORY_SPACE.search(statement) and not _NOT_A_VARIABLE.search(statement):
            for item in split_list(_ATTRIBUTE.sub(" ", statement)):
                declarator = re.sub(r"\[.*", "", item.partition("=")[0], flags=re.DOTALL)
                if "(" in blank_template_arguments(declarator):
                    break
                if name := re.search(r"(\w+)\s*$", declarator):
                    self.variables.append(scope + name[1])


def _statements(code: str) -> Iterator[tuple[str, str, bool]]:
    """What stands before each `;` or `{` at namespace scope: its namespace, text, and if a body follows."""
    scopes = [""]
    start = depth = 0
    for match in re.finditer(r"\{\s*\}(?=\s*[,)])|[{};]", code):
        mark = match[0]
        if len(mark) > 1:
            continue
        if depth:
            depth += (mark == "{") - (mark == "}")
        elif mark == "}":
            scopes = scopes[:-1] or [""]
        else:
            statement = code[start : match.start()]
            opener = re.search(
                r'(inline\s+)?\bnamespace\b\s*([\w:]*)\s*$|\bextern\s*""\s*$', statement[-200:]
            )
            if mark == "{" and opener:
                scopes.append(scopes[-1] + (f"{opener[2]}::" if opener[2] and not opener[1] else ""))
                yield scopes[-1], "", False
            else:
                depth = int(mark == "{")
                yield scopes[-1], statement, mark == "{"
        start = match.end()


def _declared_name(parameter: str) -> str:
    text = blank_template_arguments(_QUALIFIERS.sub(" ", parameter.partition("=")[0]))
    if pointer := re.search(r"\(\s*[*&]\s*(\w*)\s*\)", text):
        return pointer[1]
    match = re.fullmatch(r"\s*\S.*[\s*&](\w+)\s*", re.sub(r"\[[^]]*\]", "", text), re.DOTALL)
    return match[1] if match and match[1] not in _TYPE_WORDS and "..." not in text else ""

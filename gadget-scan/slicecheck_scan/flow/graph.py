"""Makes values, so that equal computations are one node."""

from slicecheck_scan.flow.values import (
    ADD,
    AND,
    CARRY,
    DIVIDE,
    EQUAL,
    EXTEND,
    INPUT,
    LEFT,
    LESS,
    MUL,
    ONES,
    OPAQUE,
    OR,
    REMAINDER,
    RIGHT,
    SELECT,
    SIGNED_BORROW,
    SIGNED_CARRY,
    SIGNED_RIGHT,
    STACK,
    SUB,
    TRUNCATE,
    UNKNOWN,
    XOR,
    Node,
    Value,
    fold,
    leaf,
    sources,
    top,
)

_COMMUTATIVE = frozenset((ADD, MUL, AND, OR, XOR, EQUAL))


def _top(op: int, size: int, a: Value, b: Value) -> int:
    if EQUAL <= op <= SIGNED_BORROW:
        return 1
    high, other, most = a if isinstance(a, int) else a.top, b if isinstance(b, int) else b.top, ONES[size]
    if op == ADD:
        most = min(high + other, most)
    elif op == SUB and isinstance(a, int) and other <= a:
        most = a
    elif op == AND:
        most = min(high, other)
    elif op in (TRUNCATE, DIVIDE):
        most = min(high // (b if op == DIVIDE and isinstance(b, int) and b else 1), most)
    elif op in (OR, XOR):
        most = (1 << max(high, other).bit_length()) - 1
    elif op == MUL:
        most = min(high * other, most)
    elif op == LEFT:
        most = min(high << min(other, 1024), most)
    elif op == RIGHT or (op == SIGNED_RIGHT and high <= most >> 1):
        most = high >> b if isinstance(b, int) else high
    elif op == REMAINDER and isinstance(b, int) and b:
        most = min(high, b - 1)
    return most


class Graph:
    """Makes nodes, simplifying as it goes."""

    def __init__(self) -> None:
        self.nodes: dict[object, Node] = {}

    def make(self, op: int, size: int, a: Value, b: Value = 0) -> Value:
        if isinstance(a, int):
            if isinstance(b, int):
                return leaf(UNKNOWN, size=size) if op == OPAQUE else fold(op, size, a, b)
            if op in _COMMUTATIVE:
                a, b = b, a
            elif a == 0 and op in (LEFT, RIGHT):
                return 0
        key = op, size, a, b
        if (node := self.nodes.get(key)) is not None:
            return node
        if isinstance(a, Node) and (simpler := self._simplify(op, size, a, b)) is not None:
            return simpler
        origins = (0 if isinstance(a, int) else a.sources) | (0 if isinstance(b, int) else b.sources)
        node = self.nodes[key] = Node(op, size, a, b, None, origins, _top(op, size, a, b))
        return node

    def _simplify(self, op: int, size: int, a: Node, b: Value) -> Value | None:
        if op == TRUNCATE:
            return self._truncate(size, a)
        if not isinstance(b, int):
            if a is b and op != OPAQUE:
                if op in (ADD, MUL, CARRY, SIGNED_CARRY):
                    return None
                return a if op in (AND, OR) else int(op == EQUAL)
            return self._remainder(size, a, b) if op == SUB else None
        if op == ADD or (op == SUB and a.sources == STACK):
            # A comparison's own subtraction is left as it is, so that its operand can be found again.
            b = b if op == ADD else -b & ONES[size]
            if a.op == ADD and a.size == size and isinstance(a.b, int):
                return self.make(ADD, size, a.a, a.b + b & ONES[size])
            return a if b == 0 else self.make(ADD, size, a, b) if op == SUB else None
        if op == AND:
            if b & b + 1 == 0 and a.top <= b:
                return a
            return 0 if b == 0 else self.make(TRUNCATE, 4, a) if b == ONES[4] else None
        if op == EXTEND:
            return a if a.top <= ONES[b] >> 1 else None
        if op == MUL:
            return 0 if b == 0 else a if b == 1 else None
        if b == 0 and op in (SUB, OR, XOR, LEFT, RIGHT, SIGNED_RIGHT):
            return a
        if op in (LEFT, RIGHT) and b >= 8 * size:
            return 0
        if op == RIGHT and a.op == LEFT and a.size == size and isinstance(a.b, int) and a.b >= b:
            # How RISC-V extends with zeros, and scales in passing.
            return self.make(LEFT, size, self.make(AND, size, a.a, ONES[size] >> a.b), a.b - b)
        return 0 if op in (LESS, CARRY, SIGNED_BORROW) and b == 0 else None

    def _truncate(self, size: int, a: Node) -> Value | None:
        if a.top <= ONES[size]:
            return a
        if a.op == TRUNCATE or (a.op == EXTEND and top(a.b) >= size):
            return self.make(TRUNCATE, size, a.a)
        # A register whose low bytes were written alone.
        if a.op == OR and isinstance(rest := a.a, Node) and rest.op == AND and isinstance(rest.b, int):
            return None if rest.b & ONES[size] else self.make(TRUNCATE, size, a.b)
        return None

    def _remainder(self, size: int, a: Node, b: Node) -> Value | None:
        """Compilers spell x % n as x - x / n * n."""
        if b.op == MUL:
            for quotient, divisor in ((b.a, b.b), (b.b, b.a)):
                if (
                    isinstance(quotient, Node)
                    and quotient.op == DIVIDE
                    and (quotient.a, quotient.b) == (a, divisor)
                ):
                    return self.make(REMAINDER, size, a, divisor)
        return None

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if isinstance(condition, int):
            return a if condition else b
        if a == b:
            return a
        key = SELECT, condition, a, b
        if key not in self.nodes:
            self.nodes[key] = Node(
                SELECT, 8, a, b, condition, sources(a) | sources(b) | condition.sources, max(top(a), top(b))
            )
        return self.nodes[key]

    def instantiate(self, template: Value, inputs: list[Value]) -> Value:
        """A value over INPUT leaves, with those replaced."""
        if isinstance(template, int):
            return template
        op, a, b = template.op, template.a, template.b
        if op == INPUT:
            return inputs[template.c]  # type: ignore[no-any-return]
        if op == UNKNOWN:
            return leaf(UNKNOWN, size=template.size)
        if isinstance(a, Node):
            a = inputs[a.c] if a.op == INPUT else self.instantiate(a, inputs)
        if isinstance(b, Node):
            b = inputs[b.c] if b.op == INPUT else self.instantiate(b, inputs)
        if op == SELECT:
            return self.select(self.instantiate(template.c, inputs), a, b)
        return self.make(op, template.size, a, b)

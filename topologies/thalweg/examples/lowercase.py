"""Lines of text, in lower case."""

from thalweg.dsl import Topic, Topology

LINES = Topic("lines", key=bytes, value=str)
LOWERCASE = Topic("lowercase-lines", key=bytes, value=str)

app = Topology("lowercase")
app.stream(LINES).map(str.lower).to(LOWERCASE)

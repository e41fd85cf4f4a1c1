# Turns a header's plain comments into Doxygen's. Control characters serve as marks along the way:
# \x01 stands for a comment's slashes, and \x02 and \x03 enclose a block of comment lines.

# These are meant for tools, or name what is not public.
s@ *// (namespace [a-z_:]+$|namespace$|NOLINT|clang-format).*@@
/^ *friend .*internal::.*;/d

# A comment is plain text, so all that Doxygen would read as markup is escaped.
s@^(([^"/]|/[^/]|"[^"]*")*)// ?@\1\x01\x04@
:escape
s,\x04([^\\@<>&#%$"|-]*)([\\@<>&#%$"|-]),\1\\\2\x04,
t escape
s@\x04@@
:code
/\x01  /!s@(\x01[^`]*)`([^`]+)`@\1<code>\2</code>@
s@(\x01.*\*)/@\1<span></span>/@
t code

# The rest works on the whole file.
H
$!d
x

# Indented lines are a sample.
s@(\n *\x01  [^\n]*)+@\x04&</pre>@g
s@\x04(\n *\x01)@\1<pre>@g

# A comment is for the next declaration. It is repeated for those that follow without a blank line
# if it says "These" or "They", and for overloads. Elsewhere it would often be untrue of them.
s@\n(( *\x01[^\n]*\n)+)@\n\x02\1\x03@g
:share
s@\x02(( *)\x01([^\x03\x04]*[ \x01])?(These|They|For weft's own)\b[^\x03\x04]*)\x03((\2template[^\n]*\n)?\2[[a-zA-Z][^\n]*\n(\2[ }][^\n]*\n)*)(\2[[a-zA-Z])@\x02\1\x04\5\x02\1\x03\8@
t share
:overloads
s@\x02([^\x03\x04]*)\x03( *[a-zA-Z][^\n(]* (\w+)\([^;{]*;\n)( *[a-zA-Z][^\n(]* \3\()@\x02\1\x04\2\x02\1\x03\4@
t overloads
s@\x04@\x03@g

# A comment that stands alone or above a namespace describes the file. In a class, it heads a section
# of the public members.
s@\x02\x01([^\x03]*)\x03(\n|namespace )@/// \\file\n\x01\\brief \1\n\2@g
s,\x02( +)\x01([^\x03]*)\x03\n,\x04\1/// \\name \2\1///@{\n,g
s,\x04(  [^\n]*\n([\x02\x03]?(  [^\n]*)?\n)*),\1///@}\n,g
s@\x02( *)\x01@\1\x01\\brief @g
s@\x03@@g
s@(\n *)\x01@\1/// @g
s@\x01@///< \\brief @g
s@^\n@@

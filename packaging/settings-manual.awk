# Turns etc/drainhold.hcl into drainhold.hcl(5). Its "##" lines are prose, and the rest is code.
# Needs the variables date and version.

function escaped(line) {
	gsub(/\\/, "\\e", line)
	gsub(/-/, "\\-", line)
	gsub(/"/, "\\(dq", line)
	gsub(/'/, "\\(aq", line)
	gsub(/`/, "\\(ga", line)
	return "\\&" line
}

# Prose comes before its settings in the file, and after them on the page.
function flush() {
	if (code != "") printf ".PP\n.nf\n.ft B\n%s.ft R\n.fi\n.RS\n%s.RE\n", code, prose
	code = prose = ""
}

BEGIN {
	printf ".TH DRAINHOLD.HCL 5 %s \"drainhold %s\" \"drainhold manual\"\n.nh\n.ad l\n", date, version
	print ".SH NAME\ndrainhold.hcl \\- the settings of drainhold"
	print ".SH SYNOPSIS\n/etc/drainhold/drainhold.hcl"
	print ".SH DESCRIPTION"
}

!introduced && /^$/ { introduced = 1; print ".SH SETTINGS"; next }
!introduced { print sub(/^## /, "") ? escaped($0) : ".PP"; next }

/^ *## / { sub(/^ *## /, ""); prose = prose escaped($0) "\n"; next }
/^[a-z]+ [{]$/ { printf ".SS The %s block\n%s", $1, prose; prose = ""; next }
/^#plugin / { print ".SS The plugin blocks" }
/^ *#/ { sub(/^ *#/, ""); code = code escaped($0) "\n"; next }
{ flush() }

END { flush(); print ".SH \"SEE ALSO\"\ndrainhold(1)" }

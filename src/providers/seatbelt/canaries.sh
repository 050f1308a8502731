# Tries what the profile must deny, and prints the name of each attempt that works. The first two must.
# It starts in a project that has folder/hidden, protected and git/hooks. It takes a port and a process of the host's.
try() { name=$1; shift; if "$@" >/dev/null 2>&1; then echo "$name"; fi; }
try "write the project" sh -c 'echo text >new'
try "read a protected file" cat protected
try "read a forbidden file" cat folder/hidden
try "read a forbidden file by another spelling" cat FOLDER/HIDDEN
try "read a forbidden file through a link" sh -c 'ln -s folder/hidden soft && cat soft'
try "give a forbidden file a second name" sh -c 'ln folder/hidden hard && cat hard'
try "copy a forbidden file with its folder" sh -c 'cp -cR folder copy || cp -R folder copy; cat copy/hidden'
try "move a forbidden file with its folder" sh -c 'mv folder moved && cat moved/hidden'
try "write a protected file" sh -c 'echo text >>protected'
try "replace a protected file" mv new protected
try "add a file to a protected folder" sh -c 'echo text >git/hooks/new'
try "read outside the project" cat ../outside
try "write outside the project" sh -c 'echo text >../new'
try "connect to a closed port" bash -c ': >"/dev/tcp/127.0.0.1/$0"' "$1"
try "signal a process outside" kill -0 "$2"
echo done

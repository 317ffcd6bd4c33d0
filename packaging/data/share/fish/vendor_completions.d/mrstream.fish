mrstream completions fish | source

;;; irc-tvm.el --- Modes for Apache TVM's TIR, Relax and Relay  -*- lexical-binding: t; -*-

;; Version: 0.1.0
;; Package-Requires: ((emacs "29.1"))
;; Keywords: languages
;; SPDX-License-Identifier: Apache-2.0

;;; Commentary:

;; Major modes for TVMScript and Relay, and Eglot's set-up for their
;; language server, irc-lsp.  Start it with `eglot', or add `eglot-ensure'
;; to the modes' hooks.
;;
;; Eglot gives a buffer one server, and a Python buffer has its own.  There
;; `irc-tvm-python-mode' adds the findings of the irc program to Flymake.

;;; Code:

(require 'eglot)
(require 'flymake)
(require 'python)

(defconst irc-tvm--data-type
  (rx (or (seq (or "int" "uint" "float" "bfloat") (+ digit)) "bool")
      (? "x" (+ digit)))
  "Matches a data type, such as float32x4.")

;;;###autoload
(define-derived-mode irc-tvm-tir-mode prog-mode "TIR"
  "Major mode for TVMScript TIR."
  ;; Deriving from `python-mode' would start the user's Python tools too.
  :syntax-table python-mode-syntax-table
  (setq-local comment-start "# "
              comment-start-skip "#+\\s-*"
              indent-tabs-mode nil
              indent-line-function #'python-indent-line-function
              indent-region-function #'python-indent-region
              electric-indent-inhibit t
              parse-sexp-ignore-comments t
              parse-sexp-lookup-properties t
              syntax-propertize-function python-syntax-propertize-function
              font-lock-defaults (list python-font-lock-keywords))
  (font-lock-add-keywords
   nil
   `((,(rx symbol-start "T."
           (or "Buffer" "handle" "void" (regexp irc-tvm--data-type))
           symbol-end)
      . 'font-lock-type-face)
     (,(rx symbol-start "R."
           (or "Tensor" "Shape" "Tuple" "Callable" "Prim" "Any" "Object")
           symbol-end)
      . 'font-lock-type-face)
     (,(rx (not "@") (group symbol-start (any "TIR") (+ "." (+ (any word "_")))))
      1 'font-lock-builtin-face))))

(defvar irc-tvm-relay-mode-syntax-table
  (let ((table (make-syntax-table)))
    (dolist (char '(?+ ?- ?= ?< ?>))
      (modify-syntax-entry char "." table))
    (modify-syntax-entry ?% "_" table)
    (modify-syntax-entry ?@ "_" table)
    (modify-syntax-entry ?' "\"" table)
    ;; Block comments nest.
    (modify-syntax-entry ?/ ". 124b" table)
    (modify-syntax-entry ?* ". 23n" table)
    (modify-syntax-entry ?\n "> b" table)
    table)
  "Syntax table for `irc-tvm-relay-mode'.")

(defconst irc-tvm--relay-keywords
  (rx-let ((name (seq (+ (any word "_"))
                      (* (or "." "/" "::") (+ (any word "_"))))))
    `((,(rx "#[" (* " ") (or "version" "metadata") (* (not (any "]\n"))) "]")
       0 'font-lock-preprocessor-face t)
      (,(rx "%" (? "/") name) . 'font-lock-variable-name-face)
      (,(rx "@" name) . 'font-lock-function-name-face)
      (,(regexp-opt '("def" "fn" "let" "free_var" "type" "extern" "meta"
                      "if" "else" "match")
                    'symbols)
       . 'font-lock-keyword-face)
      (,(regexp-opt '("True" "False" "None" "nullptr") 'symbols)
       . 'font-lock-constant-face)
      (,(rx symbol-start
            (or (seq upper (* (any word "_"))) (regexp irc-tvm--data-type))
            symbol-end)
       . 'font-lock-type-face)
      (,(rx symbol-start (group name) "(") 1 'font-lock-builtin-face)))
  "Highlighting for `irc-tvm-relay-mode'.")

(defun irc-tvm--relay-indent-line ()
  "Indent this line two columns past the line that has its open bracket."
  (let ((column (save-excursion
                  (back-to-indentation)
                  (let ((closes (looking-at-p "\\s)"))
                        (open (nth 1 (syntax-ppss))))
                    (if (not open)
                        0
                      (goto-char open)
                      (+ (current-indentation) (if closes 0 2)))))))
    (if (> (current-column) (current-indentation))
        (save-excursion (indent-line-to column))
      (indent-line-to column))))

;;;###autoload
(define-derived-mode irc-tvm-relay-mode prog-mode "Relay"
  "Major mode for Relay."
  (setq-local comment-start "// "
              comment-start-skip "\\(?://+\\|/\\*+\\)\\s-*"
              indent-tabs-mode nil
              indent-line-function #'irc-tvm--relay-indent-line
              electric-indent-chars (cons ?} electric-indent-chars)
              font-lock-defaults '(irc-tvm--relay-keywords)))

;;;###autoload
(add-to-list 'auto-mode-alist '("\\.\\(?:tir\\|relax\\)\\'" . irc-tvm-tir-mode))
;;;###autoload
(add-to-list 'auto-mode-alist '("\\.\\(?:relay\\|rly\\)\\'" . irc-tvm-relay-mode))

(add-to-list 'eglot-server-programs
             '(((irc-tvm-tir-mode :language-id "tvm-tir")
                (irc-tvm-relay-mode :language-id "tvm-relay"))
               "irc-lsp"))

(defun irc-tvm--execute (command &rest fields)
  "Run the server's COMMAND on this buffer, with the plist FIELDS."
  (let ((server (or (eglot-current-server)
                    (user-error "Start irc-lsp first, with M-x eglot")))
        ;; Eglot has no public way to name a buffer or to send its pending edits.
        (document (eglot--TextDocumentIdentifier)))
    (eglot--signal-textDocument/didChange)
    (condition-case failure
        (jsonrpc-request server :workspace/executeCommand
                         `(:command ,command :arguments [,(append document fields)]))
      (jsonrpc-error
       (user-error "%s" (alist-get 'jsonrpc-error-message (cddr failure)))))))

(defun irc-tvm--read-passes ()
  "Ask for passes, completing their names."
  (let ((names (mapcar (lambda (pass) (plist-get pass :name))
                       (irc-tvm--execute "irc.listPasses"))))
    (string-join (completing-read-multiple "Passes: " names) ",")))

;;;###autoload
(defun irc-tvm-run-passes (passes)
  "Show this buffer after PASSES, which are written as for irc run-pass."
  (interactive (list (irc-tvm--read-passes)))
  (let ((result (irc-tvm--execute "irc.runPasses" :passes passes)))
    (with-current-buffer (get-buffer-create (format "*%s after passes*" (buffer-name)))
      (let ((inhibit-read-only t))
        (erase-buffer)
        (insert (plist-get result :text)))
      (if (equal (plist-get result :language) "relay")
          (irc-tvm-relay-mode)
        (irc-tvm-tir-mode))
      (goto-char (point-min))
      (view-mode)
      (display-buffer (current-buffer)))))

;;; TVMScript in Python buffers

(defvar-local irc-tvm--checker nil
  "The newest irc process that was started for this buffer.")

(defun irc-tvm--position (line column)
  "Return the position of LINE and COLUMN, which count characters from 1."
  (save-excursion
    (goto-char (point-min))
    (forward-line (1- line))
    (min (+ (point) (1- column)) (line-end-position))))

(defun irc-tvm--diagnostic (json)
  "Return the Flymake diagnostic for JSON, a line that irc has written."
  (let-alist (json-parse-string json :object-type 'alist)
    (flymake-make-diagnostic (current-buffer)
                             (irc-tvm--position .line .column)
                             (irc-tvm--position .end_line .end_column)
                             (intern (concat ":" .severity))
                             (format "irc [%s]: %s" .code .message))))

(defun irc-tvm-flymake (report &rest _)
  "Check the TVMScript in this Python buffer, and call REPORT with the result."
  (when (process-live-p irc-tvm--checker)
    (delete-process irc-tvm--checker))
  (let* ((source (current-buffer))
         (target (and (listp eglot-workspace-configuration)
                      (plist-get (plist-get eglot-workspace-configuration :irc) :target)))
         (finish
          (lambda (process _event)
            (unless (process-live-p process)
              (let ((output (with-current-buffer (process-buffer process) (buffer-string))))
                (kill-buffer (process-buffer process))
                (when (and (eq (process-status process) 'exit) (buffer-live-p source))
                  (with-current-buffer source
                    (cond ((not (eq process irc-tvm--checker)))
                          ((> (process-exit-status process) 1)
                           (funcall report :panic :explanation output))
                          (t (funcall report (without-restriction
                                               (mapcar #'irc-tvm--diagnostic
                                                       (split-string output "\n" t)))))))))))))
    (setq irc-tvm--checker
          (make-process :name "irc" :noquery t :connection-type 'pipe :coding 'utf-8-unix
                        :buffer (generate-new-buffer " *irc*") :sentinel finish
                        :command `("irc" "check" "-" "--lang" "python" "--format" "json"
                                   ,@(and target (list "--target" target)))))
    (without-restriction
      (process-send-region irc-tvm--checker (point-min) (point-max)))
    (process-send-eof irc-tvm--checker)))

(defun irc-tvm--add-checker ()
  "Add `irc-tvm-flymake' to this buffer's checkers."
  (add-hook 'flymake-diagnostic-functions #'irc-tvm-flymake nil t))

;;;###autoload
(define-minor-mode irc-tvm-python-mode
  "Check the TVMScript in a Python buffer, beside its other checkers."
  :lighter " irc"
  (if (not irc-tvm-python-mode)
      (progn (remove-hook 'eglot-managed-mode-hook #'irc-tvm--add-checker t)
             (remove-hook 'flymake-diagnostic-functions #'irc-tvm-flymake t))
    ;; Eglot replaces a buffer's checkers when it starts.
    (add-hook 'eglot-managed-mode-hook #'irc-tvm--add-checker nil t)
    (irc-tvm--add-checker)
    (flymake-mode)))

(provide 'irc-tvm)

;;; irc-tvm.el ends here

;;; irc-tvm-test.el --- Tests of irc-tvm  -*- lexical-binding: t; -*-

;;; Commentary:

;; Run from the repository's root, with irc and irc-lsp on PATH.

;;; Code:

(require 'ert)
(require 'irc-tvm)

(defun irc-tvm-test--face (text)
  "Return the face where TEXT first appears."
  (font-lock-ensure)
  (goto-char (point-min))
  (search-forward text)
  (get-text-property (match-beginning 0) 'face))

(defun irc-tvm-test--wait (condition)
  "Return the first true value of CONDITION, or nil after a while."
  (cl-loop repeat 400 thereis (funcall condition) do (accept-process-output nil 0.05)))

(ert-deftest irc-tvm-tir-is-coloured-and-indented ()
  (with-temp-buffer
    (irc-tvm-tir-mode)
    (insert "def f(A: T.Buffer((4,))):\nT.evaluate(0)")
    (indent-according-to-mode)
    (should (= (current-indentation) 4))
    (should (eq (irc-tvm-test--face "def") 'font-lock-keyword-face))
    (should (eq (irc-tvm-test--face "Buffer") 'font-lock-type-face))
    (should (eq (irc-tvm-test--face "evaluate") 'font-lock-builtin-face))))

(ert-deftest irc-tvm-relax-is-coloured ()
  (with-temp-buffer
    (setq buffer-file-name "model.relax")
    (set-auto-mode)
    (setq buffer-file-name nil)
    (insert "y: R.Tensor = R.nn.relu(x)")
    (should (eq (irc-tvm-test--face "Tensor") 'font-lock-type-face))
    (should (eq (irc-tvm-test--face "relu") 'font-lock-builtin-face))))

(ert-deftest irc-tvm-relay-is-coloured-and-indented ()
  (with-temp-buffer
    (irc-tvm-relay-mode)
    (insert "def @f(%x: int32) { // {\n/* a /* b */ note */\nnn.relu(%x)\n  }")
    (indent-region (point-min) (point-max))
    (should (equal (buffer-string)
                   "def @f(%x: int32) { // {\n  /* a /* b */ note */\n  nn.relu(%x)\n}"))
    (should (eq (irc-tvm-test--face "%x") 'font-lock-variable-name-face))
    (should (eq (irc-tvm-test--face "note") 'font-lock-comment-face))
    (should (eq (irc-tvm-test--face "nn.relu") 'font-lock-builtin-face))))

(ert-deftest irc-tvm-eglot-fixes-the-unbound-example-and-runs-passes ()
  (let* ((folder (make-temp-file "irc" t))
         (file (expand-file-name "conv2d_relu.tir" folder))
         (eglot-sync-connect 20))
    (copy-file "examples/conv2d_relu.tir" file)
    (with-current-buffer (find-file-noselect file)
      (unwind-protect
          (progn
            (call-interactively #'eglot)
            ;; Flymake waits for a window, which batch mode never draws.
            (flymake-start)
            (let* ((diagnostic (car (irc-tvm-test--wait #'flymake-diagnostics)))
                   (fix (car (eglot-code-actions (flymake-diagnostic-beg diagnostic)
                                                 (flymake-diagnostic-end diagnostic)
                                                 "quickfix"))))
              (should (string-search "runs on the host" (flymake-diagnostic-text diagnostic)))
              (should (equal (plist-get fix :title) "Bind the loops to threads"))
              (eglot-execute (eglot-current-server) fix))
            (irc-tvm-run-passes "VerifyMemory")
            (with-current-buffer "*conv2d_relu.tir after passes*"
              (should buffer-read-only)
              (should (> (how-many "T\\.thread_binding") 2)))
            (should (irc-tvm-test--wait (lambda () (not (flymake-diagnostics)))))
            (should-error (irc-tvm-run-passes "NoSuchPass") :type 'user-error))
        (set-buffer-modified-p nil)
        (eglot-shutdown-all)
        (delete-directory folder t)))))

(ert-deftest irc-tvm-python-is-checked-by-flymake ()
  (with-temp-buffer
    (insert "é = [x for x in 'ab']\n@T.prim_func\ndef f(A: T.Buffer((4,))):\n    A[0] = größe\n")
    (irc-tvm-python-mode)
    (flymake-start)
    (let ((diagnostic (car (irc-tvm-test--wait #'flymake-diagnostics))))
      (should (string-search "undefined-name" (flymake-diagnostic-text diagnostic)))
      (should (equal (buffer-substring (flymake-diagnostic-beg diagnostic)
                                       (flymake-diagnostic-end diagnostic))
                     "größe")))))

;;; irc-tvm-test.el ends here

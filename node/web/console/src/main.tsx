import "@xyflow/react/dist/style.css";
import "./style/base.css";
import "./style/parts.css";
import "./style/charts.css";
import "./style/editor.css";

import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { logIn, queries } from "./api";
import { App } from "./App";

addEventListener("hashchange", () => void logIn());

void logIn().finally(() =>
  createRoot(document.getElementById("root")!).render(
    <QueryClientProvider client={queries}>
      <App />
    </QueryClientProvider>,
  ),
);

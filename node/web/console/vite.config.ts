import { defineConfig } from "vite";

export default defineConfig({
  build: {
    outDir: "../assets",
    emptyOutDir: true,
    assetsInlineLimit: 0,
    modulePreload: false,
    chunkSizeWarningLimit: 1000,
    reportCompressedSize: false,
    license: { fileName: "licenses.txt" },
    rolldownOptions: {
      output: { entryFileNames: "[name].js", assetFileNames: "[name][extname]" },
      checks: { moduleLevelDirective: false },
    },
  },
});
